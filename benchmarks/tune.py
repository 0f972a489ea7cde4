"""Tune each head of `cifar100_fast`: python benchmarks/tune.py CIFAR100_FOLDER OUTPUT [FLAGS]

Every head gets six runs of the `small` variant, which are scored on a tenth of the training images
that they do not train on. The test set is never scored.
"""

import sys
from pathlib import Path

import timing

from hyperjax.cli.launch import use_huge_pages
from hyperjax.cli.settings import load_config, split_settings
from hyperjax.experiment import train_and_evaluate

HELD_OUT = {"data.validation_fraction": "0.1", "train.test": "False"}
BATCH_NORM_RATE = 1.4  # in every trial

# The head's rate, that of its points on the ball, the features' scale, and gradient rescaling.
TRIALS = {
    "clipped": [
        *((rate, 0.14, 1, False) for rate in (1.4, 2.8, 5.6)),
        *((rate, 0.035, 1, False) for rate in (2.8, 5.6, 11.2)),
    ],
    "linear": [
        *((rate, None, 0.07, False) for rate in (1.4, 2.8, 5.6, 11.2)),
        (1.4, None, 0.035, False),
        (2.8, None, 0.14, False),
    ],
    "unclipped": [
        *((rate, 0.14, 0.01, False) for rate in (2.8, 5.6, 11.2)),
        (2.8, 0.14, 0.01, True),
        (5.6, 0.035, 0.005, False),
        (5.6, 0.14, 0.02, False),
    ],
}


def main() -> None:
    use_huge_pages()
    settings, arguments = split_settings(sys.argv[1:], "--config.")
    source, output = map(Path, arguments)
    rows = []
    for head, trials in TRIALS.items():
        for rate, ball_rate, scale, rescaled in trials:
            keys = {
                "data.path": source,
                "train.learning_rate": rate,
                "train.backbone_rate_scale": round(BATCH_NORM_RATE / rate, 6),
                "model.feature_scale": scale,
                "model.riemannian_gradient": rescaled,
            }
            if ball_rate:
                keys["train.ball_rate_scale"] = round(ball_rate / rate, 6)
            texts = HELD_OUT | {key: str(value) for key, value in keys.items()} | settings
            name, config = load_config(f"cifar100_fast:small,{head}", texts)
            _, results = train_and_evaluate(config, stem=str(output / name), skip_finished=True)
            trial = map(str, (head, rate, ball_rate or "", scale, rescaled))
            rows.append([*trial, f"{results['validation_accuracy']:.2%}"])
    timing.print_setting("flax")
    columns = ["head", "rate", "rate on the ball", "feature scale", "gradient rescaling"]
    timing.print_table([*columns, "held-out accuracy"], rows)


if __name__ == "__main__":
    main()
