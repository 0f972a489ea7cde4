import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks/gpu.sh"


def run(*arguments, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | variables
    return subprocess.run([SCRIPT, *arguments], env=environment, capture_output=True, text=True)


def test_it_measures_nothing_without_a_gpu(tiny_data, tmp_path):
    refused = run(tiny_data, tmp_path / "output")
    assert refused.returncode == 1 and "JAX finds no GPU" in refused.stderr
    assert not (tmp_path / "output").exists()


def test_a_trial_runs_on_a_cpu_and_is_kept_apart(tiny_data, tmp_path, quick_compilation):
    keys = "model.backbone=flatten", "train.steps=2", "train.batch_size=8"
    flags = " ".join(f"--config.{key}" for key in keys)
    trial = run(tiny_data, tmp_path, "paper-linear", FLAGS=flags)
    assert trial.returncode == 0, trial.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["trial"]
    assert "Test accuracy" in (tmp_path / "trial/paper-linear.md").read_text()
