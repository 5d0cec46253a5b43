"""Sources of labelled rows: synthetic streams, files and public logs.

It offers `open_source` and `write_source`, the chunks that a source gives, and the classes of synthetic streams.
"""

from .chunks import Chunk, Messages, Rows
from .errors import SourceError
from .files.writing import write_source
from .sources import Source, open_source
from .synthetic.incremental import MovingRBF, RotatingHyperplane
from .synthetic.paper import PAPER_STREAMS
from .synthetic.stream import ConceptSequence, SyntheticStream

__all__ = [
    "PAPER_STREAMS",
    "Chunk",
    "ConceptSequence",
    "Messages",
    "MovingRBF",
    "RotatingHyperplane",
    "Rows",
    "Source",
    "SourceError",
    "SyntheticStream",
    "open_source",
    "write_source",
]
