"""Reading the `config.json` of earlier formats as one of the present format."""

from typing import Any

FORMAT_VERSION = 3

Json = dict[str, Any]


def migrate(version: int, config: Json, facts: Json) -> None:
    """Rewrite a stored config, and the facts under its "run", so that they mean what they did."""
    if version < 2:
        facts |= {"contents": None, "first_format": 1}
    if version < 3:
        _keep_the_plain_head(config["model"], facts)
        _make_optimiser_groups(config["train"], len(facts["class_names"]))


def _keep_the_plain_head(model: Json, facts: Json) -> None:
    """`model.feature_norm` chose a second constant factor on the features, before training."""
    model.pop("feature_norm", None)
    model["feature_scale"] = model.get("feature_scale", 1.0) * facts.pop("norm_factor", 1)
    model["standardize"] = False


def _make_optimiser_groups(train: Json, classes: int) -> None:
    """Formats 1 and 2 have the head's rate and decay, and factors that give the other groups'."""
    rate, decay = train["learning_rate"], train["weight_decay"]
    fraction = min(classes / (train.pop("tuned_classes", None) or classes), 1)
    rest = {"learning_rate": rate * fraction, "weight_decay": decay / fraction}
    backbone = {
        "learning_rate": rate * train.pop("backbone_rate_scale"),
        "weight_decay": decay if train.pop("decay_backbone", True) else 0.0,
    }
    muon_rate, ball_scale = train.pop("muon_learning_rate", None), train.pop("ball_rate_scale", 1)
    train |= rest
    train["groups"] = {
        "backbone": {key: value for key, value in backbone.items() if value != rest[key]},
        "filters": {"learning_rate": muon_rate if train["optimizer"] == "muon" else None},
        "head": {"optimizer": None, "learning_rate": None, "weight_decay": None},
        "ball": {"learning_rate": None if ball_scale == 1 else rate * fraction * ball_scale},
    }
