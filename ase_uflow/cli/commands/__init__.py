"""The subcommands of `ase-uflow`. The docstring of each command function is its help text."""
