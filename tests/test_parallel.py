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
    kept = parallel.unreplicate(replicated)
    parallel.per_device(lambda x: x + 1, donate=(0,))(replicated).block_until_ready()
    assert replicated.is_deleted()
    np.testing.assert_array_equal(kept, np.ones(1024))
