"""Data preparation, training and evaluation of checkpoints."""
