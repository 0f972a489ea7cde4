"""A run as files that need no hyperjax: its program, its weights, and a description of both."""

from hyperjax.experiment.exporting.files import export

__all__ = ["export"]
