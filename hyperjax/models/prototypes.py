"""The classifier of a prototypical network, which has no parameters."""

from jaxtyping import Array, Float

from hyperjax.manifolds import poincare


def prototype_logits(
    episode: Float[Array, "*batch way images d"],
    shot: int,
    c: Float[Array, ""] | float | None,
    temperature: float,
) -> Float[Array, "*batch way queries way"]:
    """Score each class's queries against the prototypes of its first `shot` embeddings.

    On the ball, a prototype is an Einstein midpoint and a logit is -distance / temperature.
    With `c=None` they are the mean and the squared Euclidean distance (Snell et al. 2017).
    """
    support, queries = episode[..., :shot, :], episode[..., shot:, :]
    flat = queries.reshape(*queries.shape[:-3], -1, queries.shape[-1])
    if c is None:  # At c = 0 the ball's distance is twice the Euclidean one.
        distances = (poincare.pairwise_dist(flat, support.mean(-2), 0.0) / 2) ** 2
    else:
        distances = poincare.pairwise_dist(flat, poincare.einstein_midpoint(support, c), c)
    return -distances.reshape(*queries.shape[:-1], -1) / temperature
