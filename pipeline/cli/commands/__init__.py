"""The options and help of each command. The work is in `handlers/`, or in the package that a command starts."""
