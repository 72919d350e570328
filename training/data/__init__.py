"""Data preparation: standardisation, labels, structure types, sample weights and augmentation."""
