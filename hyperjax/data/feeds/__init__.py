"""From a split to the batches or episodes of a training step."""
