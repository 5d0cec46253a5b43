"""`auto`, the default learner: boosted trees, nearest neighbours and linear models under an online stacker.

It offers `Auto` in `learner.py`. Read that first, and then `ensemble.py`, which is the kernel.
"""
