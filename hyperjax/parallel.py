"""Every use of `pmap`, of replication and of several hosts.

A *sharded* array has one leading row for each of this host's devices. A *replicated* array is a
sharded one whose rows are equal.
"""

import functools
import json
import signal
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial
from jaxtyping import PyTree

from hyperjax.console import progress_bar, say
from hyperjax.errors import UserError

AXIS = "devices"

T = TypeVar("T")


def connect(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Join the other hosts: at `coordinator`, or wherever Cloud TPU or Slurm says they are."""
    # JAX's preemption service is not needed: the training loop makes the hosts agree on a step to
    # stop at, after Ctrl-C as well as SIGTERM.
    if "jax_enable_preemption_service" in jax.config.values:  # JAX 0.7 has no such switch.
        jax.config.update("jax_enable_preemption_service", False)
    if coordinator is None:
        jax.distributed.initialize()
        return
    # JAX would listen on every interface, which processes on one machine do not need.
    is_loopback = coordinator.startswith(("localhost:", "127.", "[::1]:"))
    jax.distributed.initialize(
        coordinator,
        num_processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if is_loopback else None,
    )


def disconnect() -> None:
    """Wait until every host has come this far, and disconnect from them."""
    jax.distributed.shutdown()


def leave_soon() -> None:
    """End this process within 30 seconds, even if it is still waiting for the other hosts.

    At exit JAX waits for them all, and after an error on this host alone they never arrive.
    """
    if jax.distributed.is_initialized():
        signal.alarm(30)


def is_leader() -> bool:
    """Whether this is the one host that writes and prints."""
    return jax.process_index() == 0


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def from_every_host(value: Any) -> list[Any]:
    """Each host's JSON-able `value`, the leader's first. It waits for all of them."""
    text = np.frombuffer(json.dumps(value).encode(), np.uint8)
    if jax.process_count() == 1:
        return [json.loads(text.tobytes())]
    longest = multihost_utils.process_allgather(np.int32(text.size)).max()
    padded = np.pad(text, (0, longest - text.size), constant_values=ord(" "))
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def together(action: Callable[[], T]) -> T:
    """Run `action` on every host. A `UserError` or `OSError` on one host raises on them all."""
    try:
        result = action()
    except (UserError, OSError) as error:
        from_every_host(str(error))
        raise
    for host, refusal in enumerate(from_every_host(None)):
        if refusal is not None:
            raise UserError(f"on host {host}: {refusal}")
    return result


def on_leader(action: Callable[[], object]) -> None:
    """Run `action` on the leader alone, while the others wait. Errors are as in `together`."""
    together(lambda: action() if is_leader() else None)


def hosts_without(folder: epath.Path) -> list[int]:
    """The hosts that do not see, in their `folder`, a file that the leader writes in its own."""
    marker = folder / f".shared-{from_every_host(uuid.uuid4().hex)[0]}"

    def write_marker() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        marker.write_text("")

    on_leader(write_marker)
    seen = from_every_host(marker.exists())
    if is_leader():
        marker.unlink()
    return [host for host, has_seen in enumerate(seen) if not has_seen]


def cache_programs(folder: str) -> None:
    """Keep compiled programs in `folder`, unless only some hosts might find them there."""
    # Asking the other hosts about the folder compiles programs, which must not use the cache yet.
    jax.config.update("jax_compilation_cache_dir", None)
    if jax.distributed.is_initialized() and (reason := _reason_not_to_cache(folder)):
        say(f"Compiled programs are not cached, because {reason}.")
    else:
        jax.config.update("jax_compilation_cache_dir", folder)


def _hosts_compile_together() -> bool:
    """GPU hosts divide a program's autotuning among them, so each waits for all the others."""
    return jax.process_count() > 1 and jax.default_backend() == "gpu"


def _reason_not_to_cache(folder: str) -> str | None:
    # A host that compiles a program would wait for one that found it in the cache. A shared folder
    # does not prevent that: only the leader writes to it, and cache keys can differ between hosts.
    if _hosts_compile_together():
        return "GPU hosts must compile together"
    try:
        if not hosts_without(epath.Path(folder)):
            return None
    except (UserError, OSError) as error:
        return f"{folder} cannot be written ({error})"
    return (
        f"the hosts do not all share {folder}. Set JAX_COMPILATION_CACHE_DIR to a gs:// path, or "
        "to a folder that all hosts mount"
    )


def per_device(function: Callable[..., T], donate: tuple[int, ...] = ()) -> Callable[..., T]:
    """Compile `function` to run on each device's row of sharded arguments."""
    return jax.pmap(function, axis_name=AXIS, donate_argnums=donate)


def compile_ahead(program: Any, *arguments: PyTree) -> Callable:
    """Compile a `per_device` program for such arguments in a thread, which its calls await."""
    if _hosts_compile_together():  # Threads would give each host another order of programs.
        return program
    # What `compile` returns cannot take one host's arrays, so it only fills JAX's caches.
    thread = ThreadPoolExecutor(1, "compile")
    compiling = thread.submit(lambda: program.lower(*arguments).compile())
    thread.shutdown(wait=False)

    def call(*arguments: PyTree) -> PyTree:
        compiling.result()
        return program(*arguments)

    return call


def compile_with(function: Callable[..., T]) -> Callable[..., T]:
    """`per_device`, with the arrays bound in a `jax.tree_util.Partial` replicated once.

    As arguments they stay out of the compiled program, which is then smaller and can be cached.
    """
    return functools.partial(call_per_device, replicate(as_partial(function)))


def as_partial(function: Callable) -> Partial:
    """`function` as a pytree. To wrap a `Partial` again would make its arrays constants."""
    return function if isinstance(function, Partial) else Partial(function)


# All calls of `compile_with` use this one `pmap`, so that a function is not traced again when only
# its bound arrays have changed.
call_per_device = per_device(lambda function, *args: function(*args))


def put(sharded: PyTree) -> PyTree:
    """Start to copy each row to its device."""
    mesh = Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.device_put(sharded, NamedSharding(mesh, PartitionSpec(AXIS)))


def replicate(tree: PyTree) -> PyTree:
    count = jax.local_device_count()
    return put(jax.tree.map(lambda x: np.broadcast_to(np.asarray(x), (count, *np.shape(x))), tree))


def send(replicated: PyTree) -> PyTree:
    """Start to bring one replica to the host, without waiting. The original may then be donated."""
    first = jax.tree.map(lambda x: x.addressable_data(0), replicated)
    return jax.copy_to_host_async(jax.device_put(first, may_alias=False))


def fetch(sent: PyTree) -> PyTree:
    """Wait for what `send` returned, and give it in NumPy arrays."""
    return jax.tree.map(lambda x: x[0], jax.device_get(sent))


def shard(tree: PyTree) -> PyTree:
    """Divide this host's examples among its devices, in order."""
    count = jax.local_device_count()
    return jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), tree)


def map_batches(
    function: Callable[[PyTree], PyTree],
    inputs: PyTree,
    batch_size: int,
    description: str | None = None,
    unit: str = "image",
) -> PyTree:
    """Apply `function`, from a sharded batch to sharded results, to every row of `inputs` once.

    A leaf of `inputs` needs only a length and indexing by an integer array, so it may decode
    images on demand. Each host reads its shard of a batch, and all get the whole result.
    `batch_size` is global, and is rounded up to a multiple of the number of devices.
    """
    count = len(jax.tree.leaves(inputs)[0])
    batch_size = -(-min(batch_size, count) // jax.device_count()) * jax.device_count()
    host_rows = np.arange(batch_size).reshape(jax.process_count(), -1)[jax.process_index()]
    results: list[PyTree] = []
    with progress_bar(description, total=count, unit=unit, leave=False) as bar:
        for start in range(0, count, batch_size):
            rows = np.minimum(start + host_rows, count - 1)  # padding repeats the last row
            results.append(function(shard(jax.tree.map(lambda x, rows=rows: x[rows], inputs))))
            if start:  # Results are fetched one batch late, so that the devices always have work.
                results[-2] = _collect(results[-2])
                bar.update(batch_size)
        results[-1] = _collect(results[-1])
    return jax.tree.map(lambda *batches: np.concatenate(batches)[:count], *results)


def _collect(sharded: PyTree) -> PyTree:
    """The rows of every device of every host, concatenated in NumPy arrays."""
    local = jax.tree.map(np.concatenate, jax.device_get(sharded))
    if jax.process_count() == 1:
        return local
    return multihost_utils.process_allgather(local, tiled=True)
