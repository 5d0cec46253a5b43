"""The 20 streams in Table I of Chiu and Minku's CDCMS paper."""

from .stream import SyntheticStream

_SEQUENCES = {
    "sine1": ("sine", (3, 4, 3)),
    "sine2": ("sine", (1, 2, 3, 4, 1)),
    "agr1": ("agrawal", (1, 3, 4, 7, 10)),
    "agr2": ("agrawal", (7, 4, 6, 5, 2, 9)),
    "agr3": ("agrawal", (4, 2, 1, 3, 4)),
    "agr4": ("agrawal", (1, 3, 6, 5, 4)),
    "sea1": ("sea", (5, 3, 1, 2, 4)),
    "sea2": ("sea", (5, 1, 4, 3, 2)),
    "sta1": ("stagger", (1, 2, 3, 2)),
    "sta2": ("stagger", (2, 3, 1, 2)),
}

PAPER_STREAMS = {
    f"{name}-{pace}": SyntheticStream(family, concepts, width=width)
    for name, (family, concepts) in _SEQUENCES.items()
    for pace, width in (("abrupt", 1), ("gradual", 2000))
}
