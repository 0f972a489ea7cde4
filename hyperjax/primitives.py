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
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

Function = Callable[..., Array]


def primitive(
    portable: Function, *, cpu: Function | None = None, tpu: Function | None = None
) -> Primitive:
    """`portable`, with versions of it for some platforms. That for the CPU may use float64.

    The caller defines the derivatives, and `vmap` too unless the arrays' leading axes broadcast.
    """
    new = Primitive(f"hyperjax{portable.__name__}")
    new.def_impl(portable)

    @new.def_abstract_eval
    def result_type(*types: Any, **options: Any) -> Any:
        return jax.make_jaxpr(functools.partial(portable, **options))(*types).out_avals[0]

    def batched(arrays: tuple[Array, ...], axes: tuple, **options: Any) -> tuple[Array, int]:
        pairs = zip(arrays, axes, strict=True)
        moved = [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
        rank = max(x.ndim for x in moved)
        aligned = (jnp.expand_dims(x, range(1, 1 + rank - x.ndim)) for x in moved)
        return new.bind(*aligned, **options), 0

    batching.primitive_batchers[new] = batched

    def lower_on_cpu(context: Any, *arrays: Any, **options: Any) -> Any:
        if cpu is None or not _is_plain(context):
            return _lowering(portable)(context, *arrays, **options)
        with enable_x64():
            return _lowering(cpu)(context, *arrays, **options)

    mlir.register_lowering(new, _lowering(portable))
    mlir.register_lowering(new, _lowering(tpu or portable), "tpu")
    mlir.register_lowering(new, lower_on_cpu, "cpu")
    return new


def _lowering(function: Function) -> Callable:
    return mlir.lower_fun(function, multiple_results=False)


def _is_plain(context: Any) -> bool:
    """Whether the shapes are known, and XLA will not be splitting rows among devices."""
    devices = context.module_context.axis_context
    if hasattr(devices, "manual_axes"):  # In `shard_map`, which may leave some axes to XLA.
        is_whole = set(devices.mesh.axis_names) <= set(devices.manual_axes)
    else:
        is_whole = getattr(devices, "num_devices", 1) == 1
    return is_whole and all(isinstance(size, int) for x in context.avals_in for size in x.shape)


def enable_x64() -> Any:
    # JAX 0.8 moved it.
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)  # type: ignore[attr-defined]


def apart(x: Array) -> Array:
    """`x`, computed by a loop of its own on a CPU, and likewise its gradient.

    XLA would fuse that loop into each one that reads `x`, where it repeats the work and is often
    not vectorised.
    """
    return _APART.bind(x)


def _apart(x: Array) -> Array:
    return x


_APART = primitive(_apart, cpu=jax.lax.optimization_barrier)
ad.deflinear2(_APART, lambda gradient, _: [apart(gradient)])
