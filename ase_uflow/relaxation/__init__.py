"""Batched variable-cell relaxation, in which each structure keeps its symmetry."""
