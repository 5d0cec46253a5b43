"""Hoeffding trees with naive Bayes leaves, for every learner but `auto` and Droplets.

It offers `TreePool`, which holds a learner's trees, and the kernels in `leaves` and `splits` that use them.
"""
