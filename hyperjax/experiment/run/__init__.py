"""A trained network, and the data that it is scored on."""
