"""The training loop and its parts, for any loss and any stream of batches."""
