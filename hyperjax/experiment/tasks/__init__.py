"""The shipped tasks. Each has its checks, its data and its score in one file."""
