"""The `driftwell` command. `main.main` is its entry point.

`commands/` declares each command's options and imports nothing heavy, so that `--help` answers at once. `handlers/`
has a module for each command that reads, prints or asks; it is imported only when that command runs.
"""
