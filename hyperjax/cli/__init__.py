"""The commands: flags in, messages out."""
