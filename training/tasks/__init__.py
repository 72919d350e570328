"""The batches, loss and validation metric of each network."""
