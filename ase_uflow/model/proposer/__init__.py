"""The symmetry proposer and the type scorer, which give the probable labels of a formula."""
