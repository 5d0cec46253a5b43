"""CDCMS, an ensemble that recovers past models after a drift (Chiu and Minku, 2020).

It offers `CDCMS` in `learner.py`, which follows the paper's Algorithm 1.
"""
