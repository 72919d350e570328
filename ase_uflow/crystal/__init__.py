"""Composition, geometry, symmetry and classification of crystals."""
