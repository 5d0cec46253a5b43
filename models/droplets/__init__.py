"""Droplets, a classifier of spheres that abstains outside them (Loeffel, Marsala and Detyniecki, 2016).

It offers `Droplets` in `learner.py`. `rule.py` is the paper's learning rule, and `ranking.py` its memory management.
"""
