"""The limits on the size of one row and of one model."""

MAX_NESTING = 16
MAX_TEXT_LENGTH = 1_000  # characters in a feature's name, a category or a label
MAX_FREE_TEXT_LENGTH = 100_000  # characters in a value of several words
MAX_FEATURES = 2_000
MAX_CLASSES = 1_000
MAX_CATEGORIES = 4_096  # for one feature; later values count as missing
DEFAULT_MAX_BYTES = 32 * 2**20
