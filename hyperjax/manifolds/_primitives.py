"""JAX primitives that compile differently on some platforms.

`lax.platform_dependent` chooses before differentiation, so it has no say in how a gradient is
compiled. A primitive chooses last, and costs the other platforms nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array

Function = Callable[..., Array]


def primitive(portable: Function, **by_platform: Function) -> Primitive:
    """`portable`, which each platform named as a keyword replaces with a version of its own.

    The functions take arrays of one rank, whose leading axes broadcast, and may use float64.
    The caller defines the derivatives.
    """
    new = Primitive(f"hyperjax{portable.__name__}")
    new.def_impl(portable)

    @new.def_abstract_eval
    def result_type(*types: Any, **options: Any) -> Any:
        return jax.make_jaxpr(functools.partial(portable, **options))(*types).out_avals[0]

    def batched(arrays: tuple[Array, ...], axes: tuple, **options: Any) -> tuple[Array, int]:
        pairs = zip(arrays, axes, strict=True)
        moved = (x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs)
        return new.bind(*moved, **options), 0

    batching.primitive_batchers[new] = batched
    mlir.register_lowering(new, mlir.lower_fun(portable, multiple_results=False))
    for platform, function in by_platform.items():
        mlir.register_lowering(new, _lowering(function, portable, platform), platform)
    return new


def _lowering(function: Function, portable: Function, platform: str) -> Callable:
    def rule(context: Any, *arrays: Any, **options: Any) -> Any:
        # The CPU's versions need whole rows, which XLA may split if it is left to share out work.
        is_shared = getattr(context.module_context.axis_context, "num_devices", 1) > 1
        if platform == "cpu" and is_shared:
            return mlir.lower_fun(portable, multiple_results=False)(context, *arrays, **options)
        with enable_x64():
            return mlir.lower_fun(function, multiple_results=False)(context, *arrays, **options)

    return rule


def enable_x64() -> Any:
    # JAX 0.8 moved it.
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)  # type: ignore[attr-defined]
