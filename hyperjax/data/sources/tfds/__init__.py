"""TensorFlow Datasets (TFDS): preparing a data set, and reading its files."""
