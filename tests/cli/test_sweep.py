import pytest

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_a_sweep_compares_its_grid_skips_what_is_done_and_reports_divergence(
    command, tiny_data, tmp_path, read
):
    settings = {"data.path": tiny_data, "data.image_size": 16, "train.steps": 12}
    flags = "--config=mnist", "--variants=linear", "--seeds=2", f"--output={tmp_path}"

    def sweep(rates):
        return command("sweep.py", *flags, f"--grid.train.learning_rate={rates}", settings=settings)

    assert sweep("0.01").finish().count("Starting") == 2
    output = sweep("0.01,0.05,1e9").finish(status=1)
    assert output.count("Starting") == 4
    assert "seed=1 train.learning_rate=1000000000.0: training diverged" in output

    comparison = tmp_path / "comparison-mnist-train.learning_rate"
    groups = read(comparison, "comparison.json")["groups"]
    assert [group["keys"] for group in groups] == [{"train.learning_rate": x} for x in (0.01, 0.05)]
    assert [[run["seed"] for run in group["runs"]] for group in groups] == [[0, 1], [0, 1]]
    assert any(comparison.glob("figures/test_accuracy_by_train.learning_rate.*"))
