"""The contract that every public operation keeps: shapes, dtypes, sharding and the sign of c."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, jaxtyped

from hyperjax.manifolds._numerics import round_inside
from hyperjax.manifolds._sharding import across_devices

P = ParamSpec("P")


def operation(function: Callable[P, Array], *, in_ball: bool = False) -> Callable[P, Array]:
    """Compile `function`, and check its arguments against the shapes in its annotations.

    It receives arrays of one floating type, float32 at least, and its result is rounded to the
    type of the caller's arrays. With `in_ball`, that rounding never leaves the ball.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def compute(**arguments: Array) -> Array:
        dtype = _common_dtype(arguments)
        working = jnp.float32 if jnp.finfo(dtype).bits < 32 else dtype
        arguments = {name: value.astype(working) for name, value in arguments.items()}
        hints = _array_hints(function, arguments)
        _check_shapes(function.__name__, arguments, hints)
        if "c" in arguments:  # A traced c cannot raise an error, so a negative one gives NaN.
            arguments["c"] = jnp.where(arguments["c"] < 0, jnp.nan, arguments["c"])

        def run(arguments: dict[str, Array]) -> Array:
            with jax.numpy_rank_promotion("allow"):
                result = function(**arguments)  # type: ignore[call-arg, arg-type]
            return round_inside(result, arguments["c"], dtype) if in_ball else result.astype(dtype)

        return across_devices(run, arguments, hints)

    compiled = jax.jit(compute)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Array:
        arguments = signature.bind(*args, **kwargs).arguments
        check_curvature(arguments.get("c", 0.0))
        return compiled(**{k: _as_leaf(v) for k, v in arguments.items() if v is not None})

    return call


def ball_operation(function: Callable[P, Array]) -> Callable[P, Array]:
    """An `operation` whose result is a point with c|x|² < 1."""
    return operation(function, in_ball=True)


def _as_leaf(value: Any) -> Any:
    """Convert lists, which `jit` would treat as pytrees. It converts the rest faster itself."""
    return value if isinstance(value, jax.Array | np.ndarray | float) else jnp.asarray(value)


def check_curvature(c: Any) -> None:
    """Raise ValueError unless `c` is one number that is traced, or finite and not negative."""
    if np.ndim(c) != 0:
        raise ValueError(f"c must be a scalar, got shape {np.shape(c)}; use jax.vmap for many")
    if not isinstance(c, jax.core.Tracer) and not 0 <= float(c) < float("inf"):
        raise ValueError(f"c must be finite and at least 0 (the curvature is -c), got {c}")


def _common_dtype(arguments: dict[str, Array]) -> DTypeLike:
    """The arrays' common type, with integers as the default float. Scalars like c are ignored."""
    dtype = jnp.result_type(float, *(value.dtype for value in arguments.values() if value.ndim))
    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"expected real arrays, got {dtype}")
    return dtype


def _array_hints(function: Callable[..., Array], arguments: dict[str, Array]) -> dict[str, Any]:
    """The annotations of the result and of the arguments that are not plain numbers."""
    hints = {}
    for name, hint in function.__annotations__.items():
        array, *others = get_args(hint) or [hint]
        if name == "return" or (
            name in arguments and (arguments[name].ndim or float not in others)
        ):
            hints[name] = array
    return hints


def _check_shapes(caller: str, arguments: dict[str, Array], hints: dict[str, Any]) -> None:
    if not all(isinstance(size, int) for x in arguments.values() for size in x.shape):
        return  # jaxtyping cannot compare the symbols that stand for sizes in an export.
    expected = {name: hint for name, hint in hints.items() if name in arguments}
    with jaxtyped("context"):
        fits = all(isinstance(arguments[name], array) for name, array in expected.items())
    if not fits:
        shapes = "; ".join(
            f"{name} has shape {arguments[name].shape} for [{array.dim_str}]"
            for name, array in expected.items()
        )
        shapes = shapes.replace("*#batch", "...").replace("#", "")
        raise ValueError(f"{caller}: the shapes do not fit: {shapes}")
