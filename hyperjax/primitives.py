"""Every operation of ours that is not ordinary `jax.numpy`, and the switch that turns them off.

Our JAX primitives compile differently on some platforms. `lax.platform_dependent` chooses before
differentiation, so it cannot say how a gradient is compiled. A primitive chooses last, and costs
the other platforms nothing.

With `HYPERJAX_PLAIN=1` in the environment at import, no primitive is created. Each function then
traces to its portable formula, which JAX differentiates and batches by its own rules.

docs/exactness.md says when a formula should use which function, and what plain mode gives up.
"""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array

PLAIN = os.environ.get("HYPERJAX_PLAIN", "") not in ("", "0")

if not PLAIN:  # Plain mode must work with a JAX that has changed or removed these.
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

Function = Callable[..., Array]
Arrays = TypeVar("Arrays")

# Shorter rows are summed by one unrolled loop, several rows at a time.
_LONG_ROW = 24


def _primitive(
    portable: Function,
    *,
    cpu: Function | None = None,
    tpu: Function | None = None,
    partials: Sequence[Function | None] = (),
    linear_transpose: Callable | None = None,
    jvp: Callable | None = None,
    transpose: Callable | None = None,
    vmap: Callable | None = None,
) -> Function:
    """A function that binds a new primitive, or `portable` itself in plain mode.

    Args:
        portable: The formula. Its arrays are positional, and its static options are keywords.
        cpu: What a CPU compiles in its place. It may use float64.
        tpu: What a TPU compiles in its place.
        partials: The derivative as one rule for each argument, as `ad.defjvp` takes it.
        linear_transpose: The derivative of a linear function, as `ad.deflinear2` takes it.
        jvp: The derivative as one rule for all arguments.
        transpose: The transpose that goes with `jvp`.
        vmap: The batching rule, which is not needed if the arrays' leading axes broadcast.
    """
    if PLAIN:
        return portable
    new = Primitive(f"hyperjax{portable.__name__}")
    new.def_impl(portable)

    @new.def_abstract_eval
    def result_type(*types: Any, **options: Any) -> Any:
        return jax.make_jaxpr(functools.partial(portable, **options))(*types).out_avals[0]

    def batched(_: Any, arrays: Sequence[Array], axes: Sequence, **options: Any) -> tuple:
        if all(axis is None for axis in axes):
            return new.bind(*arrays, **options), None
        if vmap is not None:
            return vmap(arrays, axes, **options)
        pairs = zip(arrays, axes, strict=True)
        moved = [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
        rank = max(x.ndim for x in moved)
        aligned = (jnp.expand_dims(x, range(1, 1 + rank - x.ndim)) for x in moved)
        return new.bind(*aligned, **options), 0

    def lower_on_cpu(context: Any, *arrays: Any, **options: Any) -> Any:
        if cpu is None or not _is_static_and_unsharded(context):
            return _lowering(portable)(context, *arrays, **options)
        with enable_x64():
            return _lowering(cpu)(context, *arrays, **options)

    batching.fancy_primitive_batchers[new] = batched
    mlir.register_lowering(new, _lowering(portable))
    mlir.register_lowering(new, _lowering(tpu or portable), "tpu")
    mlir.register_lowering(new, lower_on_cpu, "cpu")
    if partials:
        ad.defjvp(new, *partials)
    elif linear_transpose:
        ad.deflinear2(new, linear_transpose)
    elif jvp and transpose:
        ad.primitive_jvps[new], ad.primitive_transposes[new] = jvp, transpose
    return new.bind


def _lowering(function: Function) -> Callable:
    return mlir.lower_fun(function, multiple_results=False)


def _is_static_and_unsharded(context: Any) -> bool:
    """Whether the shapes are known, and XLA will not shard the arrays over devices."""
    devices = context.module_context.axis_context
    if hasattr(devices, "manual_axes"):  # `shard_map` may leave some mesh axes to XLA.
        is_whole = set(devices.mesh.axis_names) <= set(devices.manual_axes)
    else:
        is_whole = getattr(devices, "num_devices", 1) == 1
    return is_whole and all(isinstance(size, int) for x in context.avals_in for size in x.shape)


def enable_x64() -> Any:
    # JAX 0.8 moved this context manager out of `jax.experimental`.
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)  # type: ignore[attr-defined]


# Barriers


def optimization_barrier(arrays: Arrays) -> Arrays:
    """`lax.optimization_barrier` on every platform, except in plain mode."""
    return arrays if PLAIN else lax.optimization_barrier(arrays)


def fusion_barrier(x: Array) -> Array:
    """The identity. On a CPU, `x` is computed by a loop of its own, and so is its gradient.

    XLA would otherwise fuse that loop into each operation that reads `x`, which repeats the work
    and often prevents vectorisation.
    """
    return _identity_p(x)


def _identity(x: Array) -> Array:
    return x


_identity_p = _primitive(
    _identity, cpu=optimization_barrier, linear_transpose=lambda dy, _: [fusion_barrier(dy)]
)


# Sums along rows, which keep their axis with length 1, and products with one number for each row.
# On a CPU, XLA hands a sum to a library that is slow on short rows and needs the terms in memory.
# It also computes a row's factor again for each entry of the row. These functions avoid both.


def row_sum(x: Array, axis: int = -1) -> Array:
    """The sum along `axis`, which counts from the end."""
    return _sum_p(x, axis=axis)


def repeat(x: Array, size: int, axis: int = -1) -> Array:
    """Broadcast `axis` from length 1 to `size`. The gradient is a `row_sum`."""
    return _repeat_p(x, size=size, axis=axis)


def dot(x: Array, y: Array) -> Array:
    return row_sum(x * y)


def broadcast(factor: Array, v: Array) -> Array:
    """`factor`, repeated to the length of the rows of `v` if its last axis has length 1."""
    return repeat(factor, v.shape[-1]) if factor.shape[-1:] == (1,) else factor


def scaled(factor: Array, v: Array) -> Array:
    """`factor * v`, where `factor` has one number for each row of `v`."""
    return broadcast(factor, v) * v


def square(x: Array, scale: Array | None = None) -> Array:
    """|x|², or |scale x|² for a `scale` that has one number for each row and no gradient."""
    return _square_p(x) if scale is None else _scaled_square_p(x, scale)


def signed_gap(x: Array, c: ArrayLike) -> Array:
    """1 - c|x|², to nearly every digit even where it cancels."""
    return _gap_p(x, jnp.asarray(c, x.dtype).reshape((1,) * x.ndim))


def _sum(x: Array, *, axis: int) -> Array:
    return jnp.sum(x, axis, keepdims=True)


def _sum_on_cpu(x: Array, *, axis: int) -> Array:
    size, axis = x.shape[axis], x.ndim + axis

    def fused_sum(x: Array) -> Array:
        # XLA does not recognise a - (-b) as a sum, so it fuses this reduction with its terms.
        return lax.reduce(x, np.zeros((), x.dtype), lambda a, b: a - (-b), [axis])

    if size < _LONG_ROW:
        return jnp.expand_dims(fused_sum(x), axis)
    # A fused sum adds up to eight segments of a long row, and the library sums the result.
    segments = max(n for n in range(1, min(8, size // 8) + 1) if size % n == 0)
    x = fused_sum(x.reshape(*x.shape[:axis], segments, size // segments, *x.shape[axis + 1 :]))
    # Without the barrier, XLA would hand the operations after the sum to that library too.
    return optimization_barrier(_sum(x, axis=axis))


def _repeat(x: Array, *, size: int, axis: int) -> Array:
    shape = list(x.shape)
    shape[axis] = size
    return jnp.broadcast_to(x, shape)


def _repeat_on_cpu(x: Array, *, size: int, axis: int) -> Array:
    return _repeat(optimization_barrier(x), size=size, axis=axis)


def _square(x: Array, scale: Array | None = None) -> Array:
    if scale is not None:
        # Without the `where`, XLA turns (s x)² into s² x² when `x` is a constant, and x² overflows.
        x = jnp.where(scale == 1, x, scaled(scale, x))
    return row_sum(x**2)


def _square_on_cpu(x: Array, scale: Array | None = None) -> Array:
    """Sum in float64, so that the square, the length and the gap of `x` take one pass together."""
    if x.dtype == jnp.float64:
        return _square(x, scale)
    wide = _square(x.astype(jnp.float64))
    return (wide if scale is None else wide * scale.astype(wide.dtype) ** 2).astype(x.dtype)


def _gap(x: Array, c: Array) -> Array:
    """Split `x` into coarse coordinates, whose square is exact, and a small remainder."""
    coarse = _round_to_grid(x, c)
    (c1, c2), (s1, s2) = halves(c), halves(_square(coarse))
    return 1 - c1 * s1 - c1 * s2 - c2 * s1 - c2 * s2 - c * dot(x - coarse, x + coarse)


def _gap_on_cpu(x: Array, c: Array) -> Array:
    if x.dtype == jnp.float64:
        return _gap(x, c)
    return (1 - c.astype(jnp.float64) * _square(x.astype(jnp.float64))).astype(x.dtype)


_sum_p = _primitive(
    _sum,
    cpu=_sum_on_cpu,
    linear_transpose=lambda dy, x, axis: [repeat(dy, x.aval.shape[axis], axis)],
)
_repeat_p = _primitive(
    _repeat, cpu=_repeat_on_cpu, linear_transpose=lambda dy, x, size, axis: [row_sum(dy, axis)]
)
_square_p = _primitive(_square, cpu=_square_on_cpu, partials=[lambda dx, x: 2 * dot(x, dx)])
_scaled_square_p = _primitive(
    _square,
    cpu=_square_on_cpu,
    partials=[lambda dx, x, s: 2 * dot(scaled(s, x), scaled(s, dx)), None],
)
_gap_p = _primitive(
    _gap,
    cpu=_gap_on_cpu,
    partials=[lambda dx, x, c: -2 * c * dot(x, dx), lambda dc, x, c: -dc * square(x)],
)


# The exponential and the logarithm, accurate on a TPU too


def exp(x: Array) -> Array:
    return _accurately(lax.exp, x)


def log(x: Array) -> Array:
    return _log_p(x)


def corrected_log(x: Array, estimate: Array) -> Array:
    """One step of Halley's method, since JAX documents an accurate `exp` on a TPU but no `log`."""
    ratio = x * exp(-estimate)
    return estimate + jnp.where(jnp.abs(ratio - 1) < 0.5, 2 * (ratio - 1) / (ratio + 1), 0)


def _log(x: Array) -> Array:
    return _accurately(lax.log, x)


def _accurately(function: Function, x: Array) -> Array:
    return function(x) if PLAIN else function(x, accuracy=lax.AccuracyMode.HIGHEST)


_log_p = _primitive(_log, tpu=lambda x: corrected_log(x, _log(x)), partials=[lambda dx, x: dx / x])


# Exact operations on floats. They work on the bits, since a TPU's division is not exact. Plain mode
# relies on division by a power of two, which is exact in IEEE arithmetic.


def binade(x: Array) -> Array:
    """The largest power of two that is at most |x|, for a normal float `x`."""
    info = jnp.finfo(x.dtype)
    if PLAIN:  # A binary search over the exponents, in steps that are themselves finite floats.
        power = jnp.full_like(x, info.tiny)
        for step in [info.maxexp // 2] * 2 + [2**n for n in reversed(range(info.nexp - 1))]:
            power = jnp.where(power * 2.0**step <= jnp.abs(x), power * 2.0**step, power)
        return power
    bits = lax.bitcast_convert_type(x, f"int{info.bits}")
    return lax.bitcast_convert_type(bits & (2**info.nexp - 1 << info.nmant), x.dtype)


def halves(x: Array) -> tuple[Array, Array]:
    """`x` as a sum of two terms, so short that the product of any two such terms is exact."""
    info, fixed = jnp.finfo(x.dtype), lax.stop_gradient(x)
    if PLAIN:
        power, steps = binade(fixed), 2.0 ** _half_bits(x)
        high = jnp.round(fixed / power * steps) / steps * power
    else:
        last = 1 << (info.nmant - _half_bits(x))
        bits = lax.bitcast_convert_type(fixed, f"int{info.bits}")
        high = lax.bitcast_convert_type((bits + last // 2) & -last, x.dtype)
    return high, x - high


def _round_to_grid(x: Array, c: Array) -> Array:
    """Round to a grid so coarse that, in the ball of `c`, squares and their sums are exact."""
    if PLAIN:
        steps = 2.0 ** _half_bits(x) * binade(jnp.sqrt(2 * c))
        return jnp.round(x * steps) / steps
    exponent = _half_bits(x) + jnp.frexp(c)[1] // 2
    return jnp.round(x * _power_of_two(exponent, x.dtype)) * _power_of_two(-exponent, x.dtype)


def _half_bits(x: Array) -> int:
    return (jnp.finfo(x.dtype).nmant - 1) // 2


def _power_of_two(exponent: Array, dtype: DTypeLike) -> Array:
    info = jnp.finfo(dtype)
    biased = (exponent + info.maxexp - 1).astype(f"int{info.bits}")
    return lax.bitcast_convert_type(biased << info.nmant, dtype)


# The derivative of a product that is computed block by block, for `convolution.blocks`


def blockwise_tangent(
    inputs: tuple, tangents: tuple, multiply: Function, product: Function, gradients: Callable
) -> Array:
    """The tangent of the bilinear `product(multiply, x, weights)`, with a custom transpose.

    The transpose is `gradients(multiply, x, weights, dy)`. Axis 0 of `x` counts the blocks.
    `jax.custom_vjp` could do the same, but would forbid forward-mode derivatives.
    """
    return _tangent_p(*inputs, *tangents, multiply=multiply, product=product, gradients=gradients)


def _tangent(*arrays: Array, multiply: Function, product: Function, gradients: Callable) -> Array:
    x, weights, dx, dweights = arrays
    return product(multiply, dx, weights) + product(multiply, x, dweights)


def _tangent_jvp(inputs: tuple, tangents: tuple, **options: Any) -> tuple[Array, Array]:
    given = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_tangent, **options), tuple(inputs), given)


def _tangent_transpose(dy: Array, x: Array, weights: Array, *tangents: Any, **options: Any) -> list:
    both = options["gradients"](options["multiply"], x, weights, ad.instantiate_zeros(dy))
    wanted = zip(tangents, both, strict=True)
    return [None, None, *(found if ad.is_undefined_primal(t) else None for t, found in wanted)]


def _tangent_vmap(arrays: tuple, axes: tuple, multiply: Function, **options: Any) -> tuple:
    """Move the mapped axis inside the blocks, where a mapped `multiply` handles it."""
    of_weights = None if axes[1] is None and axes[3] is None else 0
    inside = jax.vmap(lambda *each: each, tuple(axes), (1, of_weights, 1, of_weights))(*arrays)
    return _tangent_p(*inside, multiply=jax.vmap(multiply, (0, of_weights)), **options), 1


_tangent_p = _primitive(
    _tangent, jvp=_tangent_jvp, transpose=_tangent_transpose, vmap=_tangent_vmap
)
