"""The join stage: rows wait here for labels that come later, and are then learnt in the order of their arrival.

`LabelJoin.match` turns a record batch into a training batch, and `hold` keeps the rows that are still waiting.
"""

from .inputs import join_keys
from .join import Joined, LabelJoin
from .snapshots import merge_joins, pack_join, unpack_join
from .store import HeldRows

__all__ = ["HeldRows", "Joined", "LabelJoin", "join_keys", "merge_joins", "pack_join", "unpack_join"]
