import re

import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from hyperjax import parallel


@pytest.mark.parametrize("batch_size", [1, 4, 6, 16])
def test_map_batches_gives_every_row_once_and_in_order(batch_size):
    add = parallel.compile_with(Partial(lambda offset, row: row["x"] + offset, np.int32(100)))
    result = parallel.map_batches(add, {"x": np.arange(10)}, batch_size)
    np.testing.assert_array_equal(result, np.arange(100, 110))


def test_a_replica_outlives_the_donation_of_its_buffer():
    replicated = parallel.replicate(jnp.ones(1024))
    sent = parallel.send(replicated)
    parallel.per_device(lambda x: x + 1, donate=(0,))(replicated).block_until_ready()
    assert replicated.is_deleted()
    np.testing.assert_array_equal(parallel.fetch(sent), np.ones(1024))


CACHES = """
import jax, os
from unittest import mock
from hyperjax import parallel
from hyperjax.cli.common import run_command

def attempt(folder):
    parallel.cache_programs(folder)
    print("cache:", jax.config.jax_compilation_cache_dir)

def main(arguments):
    attempt(f"own-{jax.process_index()}")
    attempt("script.py/not-a-folder")
    with mock.patch("jax.default_backend", lambda: "gpu"):
        attempt("shared")
    attempt("shared")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    parallel.from_every_host("a program of a new size")
    print("entries:", bool(os.listdir("shared")))

run_command(main)
"""


def test_several_hosts_cache_programs_only_in_a_folder_that_they_share(
    tmp_path, command, host_flags
):
    (script := tmp_path / "script.py").write_text(CACHES)
    for host in [command(script, *flags, cwd=tmp_path) for flags in host_flags()]:
        output = host.finish()
        assert re.findall("cache: (.*)", output) == ["None", "None", "None", "shared"]
        assert "entries: True" in output
