"""From stored images to arrays: decoding, checking and resizing."""
