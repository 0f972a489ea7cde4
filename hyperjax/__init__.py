"""Hyperbolic image classifiers and exact hyperbolic geometry in JAX."""
