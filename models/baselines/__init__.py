"""The baselines of the CDCMS paper, for comparisons.

It offers `OzaBag`, `OAUE`, `DDD`, `DiversityPool` and `RCD`, each in the module of its short name.
"""
