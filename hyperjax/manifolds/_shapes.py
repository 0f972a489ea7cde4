"""The shapes of arguments, which `operation` enforces. Batch axes broadcast."""

from jaxtyping import Array, Float

Constant = Float[Array, ""] | float
Vector = Float[Array, "*#batch d"]
Scalar = Float[Array, "*#batch"]
Vectors = Float[Array, "*#batch n d"]
OtherVectors = Float[Array, "*#batch m d"]
Pairs = Float[Array, "*#batch n m"]
Weights = Float[Array, "*#batch n"] | None
PerClass = Float[Array, "k d"]
Logits = Float[Array, "*#batch k"]
