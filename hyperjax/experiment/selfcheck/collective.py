"""A sum over all devices, as training takes of its gradients."""

import time

import jax
import numpy as np

from hyperjax import parallel
from hyperjax.errors import UserError

_LENGTH = 2**20


def check_collective() -> str:
    # Whole numbers, whose sum float32 holds exactly in any order. Each device has a different one.
    ramp, count = np.arange(_LENGTH, dtype=np.float32) % 251, jax.device_count()
    expected = count * ramp + count * (count - 1) // 2
    total = parallel.per_device(
        lambda x: jax.lax.psum(x + jax.lax.axis_index(parallel.AXIS), parallel.AXIS)
    )
    replicated = parallel.replicate(ramp)
    jax.block_until_ready(total(replicated))  # which compiles
    began = time.perf_counter()
    sums = jax.block_until_ready(total(replicated))
    seconds = time.perf_counter() - began

    def compare() -> None:
        if wrong := np.count_nonzero(jax.device_get(sums) != expected):
            raise UserError(f"{wrong:,} numbers are wrong in a sum over {count} devices")

    parallel.together(compare)
    return f"summed {ramp.nbytes / 1e6:.0f} MB over {count} device(s) in {1e3 * seconds:.1f} ms"
