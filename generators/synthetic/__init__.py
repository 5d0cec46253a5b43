"""Seeded synthetic streams whose drifts are known.

It offers sequences of concepts (`stream`), streams that drift all the time (`incremental`), and the `paper`'s 20.
"""
