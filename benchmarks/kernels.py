"""A training step as XLA compiles it for an H100, with no GPU: python benchmarks/kernels.py

It needs `jax[cuda13]`. The counts show where to tune, but they are not times.
"""

import math
import re
import tempfile
from typing import Any

import jax
import timing
from jax.experimental import topologies
from random_data import write_images

from hyperjax import parallel
from hyperjax.cli.settings import load_config
from hyperjax.experiment.starting.start import prepare

H100 = """
platform_name: "CUDA"  runtime_version { major: 13 }  dnn_version_info { major: 9 minor: 22 }
gpu_device_info {
  cuda_compute_capability { major: 9 }  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 85049802752  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536  shared_memory_per_core: 233472
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}"""
WITHOUT_AUTOTUNING = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def compiled_step(name: str, size: int, classes: int) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        settings = write_images(folder, classes, size, classes) | {"model.dtype": "bfloat16"}
        plan = prepare(load_config(name, settings)[1])
    (feed, stages), state = plan.stages(), plan.state_shapes()
    step = stages[max(stages)]

    gpu = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1")
    mesh = jax.sharding.Mesh(gpu.devices, (parallel.AXIS,))
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=jax.NamedSharding(mesh, jax.P())),
        (state, feed.resident, next(feed.inputs(0))),
    )
    step = jax.shard_map(step, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False)
    return jax.jit(step, donate_argnums=0).lower(*arguments).compile(WITHOUT_AUTOTUNING)


def counts(program: Any) -> list[str]:
    entry = program.as_text().partition("\nENTRY")[2]
    launches = re.findall(r" = (.*?) (fusion|custom-call|copy)\(", entry)
    # The last result of a library call is its scratch space.
    results = "".join(re.sub(r"[su]8\[\d+\]\S*\)$", "", shapes) for shapes, _ in launches)
    written = sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape)))
        for bits, shape in re.findall(r"[a-z](\d*)\[([\d,]*)\]", results)
    )
    temporary = program.memory_analysis().temp_size_in_bytes
    kernels = len(launches), entry.count('"__cudnn$conv')
    return [*map(str, kernels), *map(timing.megabytes, (written, temporary))]


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    print(f"Compiled for an H100 by jax {jax.__version__}, without autotuning.\n")
    steps = ("cifar100", 32, 100), ("cifar100_fast", 32, 100), ("imagenet", 224, 1000)
    timing.print_table(
        ["config", "kernels", "of which convolutions", "written", "temporary memory"],
        [[step[0], *counts(compiled_step(*step))] for step in steps],
    )


if __name__ == "__main__":
    main()
