"""What the commands do and print, in a module that is named after each. `tables` is shared."""
