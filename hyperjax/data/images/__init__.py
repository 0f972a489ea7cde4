"""From stored images to arrays: decoding, views and the cache."""
