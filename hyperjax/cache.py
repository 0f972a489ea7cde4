"""Where hyperjax keeps what it can make again: compiled programs and decoded images."""

import os
from pathlib import Path


def cache_dir() -> Path:
    """`$XDG_CACHE_HOME/hyperjax`, or `~/.cache/hyperjax`. It is safe to delete between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hyperjax"
