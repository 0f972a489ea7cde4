"""Whether JAX uses the accelerator that it was installed for."""

import importlib.metadata

import jax

from hyperjax.errors import UserError


def check_devices() -> str:
    """When a plug-in cannot start, JAX only warns, and goes on with the CPU."""
    plugins = sorted(point.name for point in importlib.metadata.entry_points(group="jax_plugins"))
    platform = jax.default_backend()
    if platform == "cpu" and plugins and jax.config.jax_platforms != "cpu":
        raise UserError(
            f"the plug-in {', '.join(plugins)} is installed, but JAX has fallen back to the CPU. "
            "jax[cuda13] needs driver 580 and compute capability 7.5, and jax[cuda12] driver 525 "
            "and 5.2; nvidia-smi shows yours. To use the CPU on purpose, set JAX_PLATFORMS=cpu."
        )
    return f"JAX computes on the {platform.upper()}"
