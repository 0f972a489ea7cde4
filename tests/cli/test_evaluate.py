"""The flags of eval.py. tests/experiment/test_evaluate.py also runs it as real processes."""

import sys

import numpy as np
import pytest
from absl.testing import flagsaver

from hyperjax.cli import evaluate


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Run the command in this process, and return its error message, if any."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["eval.py", *arguments])
        with flagsaver.flagsaver(), pytest.raises(SystemExit) as stop:
            evaluate.run()
        return stop.value.code

    return run


def test_delta_of_a_file_of_features(run, capsys, read, tmp_path):
    np.save("square.npy", [[0, 0], [0, 1], [1, 0], [1, 1]])
    assert run("--features=square.npy", "--output=out") is None
    assert "0.586" in capsys.readouterr().out
    assert read(tmp_path / "out", "delta.json")["delta"] == pytest.approx(0.414214, rel=1e-5)


def test_pickled_features_are_not_loaded(run):
    np.save("objects.npy", np.array([{}] * 4))
    assert "Cannot read objects.npy" in run("--features=objects.npy")


def test_a_path_with_a_comma_stays_whole(run, tmp_path):
    (tmp_path / "a,b").mkdir()
    assert "a,b is not a work directory" in run("--workdir=a,b")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Give one of --workdir"),
        (["--workdir=a", "--features=b"], "Give one of --workdir"),
        (["--workdir=a,b"], "a is not a work directory"),
        (["--workdir=a", "--workdir=b", "--predict=c"], "--predict takes one --workdir"),
        (["--workdir=a", "--predict=c", "--ood=d"], "--ood has no effect on --predict"),
        (["--workdir=a", "--epsilons=8/0"], "--epsilons takes numbers"),
        (["--workdir=a", "--attack_images=most"], "a number or 'all'"),
        (["--workdir=a", "--attack_images=0"], "1 or more"),
        (["--workdir=a", "--outptu=x"], "no flag --outptu; did you mean --output?"),
        (["--workdir=a", "--exports=x"], "did you mean --export?"),
        (["--workdir=a", "--export=x", "--tasks=ood"], "--tasks has no effect on --export"),
        (["--workdir=a", "--support=x"], "--support goes with --predict"),
        (["--workdir=a", "--predict=x", "--known_share=95"], "above 0 and below 1"),
        (["--pretrained=weights.safetensors"], "--pretrained needs images"),
    ],
)
def test_a_mistake_ends_in_one_message_and_writes_nothing(run, arguments, cause, tmp_path):
    assert cause in run(*arguments)
    assert not list(tmp_path.iterdir())
