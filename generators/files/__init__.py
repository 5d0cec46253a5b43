"""Reading and writing data files: CSV, ARFF, Parquet and JSON Lines, plain or compressed.

It offers `DataFile` in `reading.py`, which picks the reader for a format, and `write_source` in `writing.py`.
"""
