"""Readers of labelled images: arrays, folders, label tables and TFDS."""
