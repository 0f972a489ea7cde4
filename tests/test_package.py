"""The project as people install it."""

import ast
import graphlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("quick_compilation")

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
def test_an_install_from_git_is_whole_and_trains_outside_the_checkout(tmp_path):
    """pip builds a wheel from the URL and installs that, so this tests both."""
    source, site = tmp_path / "source", tmp_path / "site"
    ignored = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__", "tests")
    shutil.copytree(ROOT, source, symlinks=True, ignore=ignored)
    # So it is in a zip file, and in a checkout without symbolic links.
    for link in filter(Path.is_symlink, list(source.rglob("*"))):
        target = link.readlink()
        link.unlink()
        link.write_text(str(target))
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "test"]):
        run("git", *arguments, cwd=source)
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, f"git+file://{source}")

    def files(package):
        paths = (
            Path(top, name)
            for top, _, names in os.walk(package, followlinks=True)
            for name in names
        )
        return {path.relative_to(package) for path in paths if path.suffix != ".pyc"}

    assert files(site / "hyperjax") == files(source / "hyperjax")
    assert not (site / "train.py").exists()
    assert (site / "hyperjax/configs/digits.py").exists()
    shutil.copy(source / "configs", tmp_path)
    flags = (
        "--config=configs/digits.py",
        "--config.train.steps=2",
        "--config.model.backbone=wrn-10-1",
    )
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = run(site / "bin/hyperjax-train", *flags, cwd=tmp_path, env=environment)
    assert "on 355 images" in output
    assert len(list(tmp_path.glob("runs/digits-*/results.json"))) == 1


def test_the_commands_import_no_library_that_they_may_not_need():
    code = "import sys; from hyperjax.cli import evaluate, sweep, train; print(*sys.modules)"
    optional = {
        "tensorflow",
        "tensorflow_datasets",
        "grain",
        "sklearn",
        "tensorboardX",
        "matplotlib",
        "bs4",
        "pillow_heif",
    }
    assert not optional & set(run(sys.executable, "-c", code).split())


@pytest.mark.parametrize("depth", [3, None], ids=["folders", "modules"])
def test_the_imports_within_experiment_have_no_cycle(depth):
    """Imports for annotations and inside functions count too."""
    root = Path(__file__).parent.parent
    files = (root / "hyperjax/experiment").rglob("[!_]*.py")
    modules = {file.relative_to(root).with_suffix("").parts: file for file in files}
    graph = graphlib.TopologicalSorter()
    for module, file in modules.items():
        for node in ast.walk(ast.parse(file.read_text())):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                source = tuple(node.module.split("."))
                for other in {source, (*source, alias.name)} & modules.keys():
                    if other[:depth] != module[:depth]:
                        graph.add(module[:depth], other[:depth])
    assert len(list(graph.static_order())) > 15  # It raises if there is a cycle.
