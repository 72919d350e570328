"""Energies, forces and stresses for batches of structures."""
