"""CHGNet on the symmetry-reduced graph, with explicit backward passes and the weights of the `chgnet` package."""
