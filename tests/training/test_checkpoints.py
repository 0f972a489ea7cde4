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
        lambda folder: (shutil.rmtree(folder), folder.with_name("room.tmp").touch()),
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


def test_a_changed_value_is_found_by_the_checksum(directory, tmp_path):
    shutil.rmtree(tmp_path / "20/weights")
    shutil.copytree(tmp_path / "10/weights", tmp_path / "20/weights")
    assert checkpoints.restore(directory, items(0))[0] == 10
    with pytest.raises(UserError, match="the checksum of its weights is wrong"):
        checkpoints.restore(directory, items(0), only_step=20)


def test_no_flipped_bit_passes_for_the_weights(tmp_path):
    weights = {"weights": {"w": np.random.default_rng(0).random(20_000, np.float32)}}
    writer = checkpoints.Writer(epath.Path(tmp_path), 0)
    writer.save(1, weights)
    writer.close()
    file = max(tmp_path.glob("1/weights/**/d/*"), key=lambda file: file.stat().st_size)
    whole = file.read_bytes()
    for place in range(1000, len(whole), len(whole) // 6):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(UserError, match="cannot be read"):
            checkpoints.restore(epath.Path(tmp_path), weights)


def test_with_none_whole_a_run_does_not_start_over(directory, tmp_path):
    for step in ("10", "20"):
        truncate(tmp_path / step)
    with pytest.raises(UserError, match="no checkpoint to use"):
        checkpoints.restore(directory, items(0))
