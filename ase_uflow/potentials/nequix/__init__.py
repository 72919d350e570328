"""Nequix (Koker et al., arXiv 2508.16067 and 2601.07742), an equivariant network, on the symmetry-reduced graph."""
