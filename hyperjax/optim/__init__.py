"""Optax optimisers for pytrees in which some parameters lie on the Poincaré ball."""

from hyperjax.optim.muon import muon
from hyperjax.optim.on_ball import OnBall
from hyperjax.optim.riemannian import riemannian_adam, riemannian_sgd
from hyperjax.optim.sparse import update_rows

__all__ = ["OnBall", "muon", "riemannian_adam", "riemannian_sgd", "update_rows"]
