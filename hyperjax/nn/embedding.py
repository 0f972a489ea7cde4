"""A table of points."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hyperjax.manifolds import poincare
from hyperjax.nn.curvature import LearnedCurvature, current, inside_ball
from hyperjax.optim import OnBall


class PoincareEmbed(nn.Module):
    """`flax.linen.Embed` on the Poincaré ball. Its parameter `embedding` is an `OnBall` table.

    The gradient in the points that it returns is what `hyperjax.optim.update_rows` takes.

    Attributes:
        num_embeddings: The number of rows.
        features: Their dimension.
        c: The curvature is -c.
        param_dtype: The type of the table.
        embedding_init: It draws tangents at the origin, which `expmap0` turns into the points.

    >>> layer, rows = PoincareEmbed(1000, 5), jnp.array([[3, 7]])
    >>> layer.apply(layer.init(jax.random.key(0), rows), rows).shape
    (1, 2, 5)
    """

    num_embeddings: int
    features: int
    c: float = 1.0
    param_dtype: DTypeLike = jnp.float32
    embedding_init: nn.initializers.Initializer = nn.initializers.normal(1e-3)

    def setup(self) -> None:
        def draw(key: PRNGKeyArray) -> OnBall:
            shape = self.num_embeddings, self.features
            tangents = self.embedding_init(key, shape, self.param_dtype)
            return OnBall(poincare.expmap0(tangents, self.c), self.c)

        self.embedding = self.param("embedding", draw)

    def __call__(
        self, rows: Int[Array, "*batch"], c: LearnedCurvature = None
    ) -> Float[Array, "*batch features"]:
        """The points in these rows, or NaN for a row that the table lacks."""
        points = jax.tree.map(lambda table: jnp.take(table, rows, axis=0), self.embedding)
        return inside_ball(points, self.c, c)

    def attend(
        self, query: Float[Array, "*batch features"], c: LearnedCurvature = None
    ) -> Float[Array, "*batch num_embeddings"]:
        """Minus the distance from each query to every row."""
        table, flat = inside_ball(self.embedding, self.c, c), query.reshape(-1, self.features)
        distances = poincare.pairwise_dist(flat, table, current(self.c, c))
        return -distances.reshape(*query.shape[:-1], self.num_embeddings)
