"""The size limits of a prepared data set. The command line imports this module, so it imports nothing."""

DEFAULT_MAX_ATOMS = 200  # in a primitive cell
MAX_ORBITS = 52  # the cost of attention and of the label search grows with the orbits
