import shutil

import chex
import numpy as np
import pytest
from etils import epath

from hyperjax.errors import UserError
from hyperjax.optim import OnBall
from hyperjax.training import checkpoints


def items(step):
    return {"weights": {"p": OnBall(np.full((3, 2), step / 100, np.float32)), "n": np.int32(step)}}


@pytest.fixture
def directory(tmp_path):
    writer = checkpoints.Writer(epath.Path(tmp_path), 0)
    for step in (5, 10, 20):
        writer.save(step, items(step))
    writer.close()
    return epath.Path(tmp_path)


def truncate(folder):
    for file in folder.glob("weights/**/d/*"):
        file.write_bytes(file.read_bytes()[:10])


def test_the_newest_two_are_kept_and_restore_exactly(directory):
    assert sorted(path.name for path in directory.iterdir()) == ["10", "20"]
    chex.assert_trees_all_equal(checkpoints.restore(directory, items(0)), (20, items(20)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: folder.rename(folder.with_name("20.orbax-checkpoint-tmp")),
        lambda folder: shutil.rmtree(folder / "weights"),
        truncate,
    ],
)
def test_a_partial_checkpoint_is_passed_over_and_can_be_saved_again(directory, tmp_path, damage):
    damage(tmp_path / "20")
    before = sorted(tmp_path.rglob("*"))
    chex.assert_trees_all_equal(checkpoints.restore(directory, items(0)), (10, items(10)))
    assert sorted(tmp_path.rglob("*")) == before
    writer = checkpoints.Writer(directory, 10)
    writer.save(20, items(21))
    writer.close()
    chex.assert_trees_all_equal(checkpoints.restore(directory, items(0)), (20, items(21)))


def test_with_none_whole_a_run_does_not_start_over(directory, tmp_path):
    for step in ("10", "20"):
        truncate(tmp_path / step)
    with pytest.raises(UserError, match="no checkpoint to use"):
        checkpoints.restore(directory, items(0))
