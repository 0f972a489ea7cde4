from pathlib import Path

import pytest

from hyperjax import configs
from hyperjax.cli.settings import load_config, split_settings
from hyperjax.config import default_config, experiment_keys, flatten, override, parse_value
from hyperjax.errors import UserError
from hyperjax.experiment.starting.checks import check_config
from hyperjax.experiment.sweep import sweep

SHIPPED = sorted(file.stem for file in Path(configs.__file__).parent.glob("[!_]*.py"))


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_config_and_variant_is_valid(name):
    module = __import__(f"hyperjax.configs.{name}", fromlist=["VARIANTS"])
    for variant, values in module.VARIANTS.items():
        stem, config = load_config(f"{name}:{variant}", {})
        check_config(config)
        assert stem == f"{name}-{variant}"
        assert values.items() <= flatten(config).items()


@pytest.mark.parametrize("name", SHIPPED)
def test_only_the_configs_that_reproduce_a_paper_have_its_method(name):
    ours = name.endswith(("_best", "_fast", "_fs", "_hyperbolic", "digits", "finetune"))
    config = load_config(name, {})[1]
    assert config.model.standardize == ours != config.model.riemannian_gradient
    assert ours or set(flatten(config.train.groups).values()) == {None}


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("model.feature_dim", "2", 2),
        ("data.path", "007", "007"),
        ("model.clip_radius", "None", None),
        ("model.curvature", "2", 2.0),
        ("train.learning_rate", "1e-3", 0.001),
        ("augment.flip", "false", False),
        ("train.growth", "[[0.5, 0.75]]", ((0.5, 0.75),)),
        ("train.growth", "()", ()),
    ],
)
def test_a_setting_takes_the_type_of_its_key(key, text, value):
    parsed = flatten(load_config("cifar100", {key: text})[1])[key]
    assert parsed == value
    assert type(parsed) is type(value)


def test_settings_are_taken_in_each_form_that_flags_have():
    argv = ["train", "--config.a=x=y", "--config.b", "-1", "--config.c", "--workdir", "w"]
    settings = {"a": "x=y", "b": "-1", "c": "True"}
    assert split_settings(argv, "--config.") == (settings, ["train", "--workdir", "w"])


@pytest.mark.parametrize(
    ("choice", "settings", "message"),
    [
        ("digits", {"model.clip_raduis": "2"}, "did you mean model.clip_radius"),
        ("digits", {"train.muon_learning_rate": "0.1"}, "is gone.*train.groups"),
        ("digits", {"epochs": "2"}, "did you mean train.epochs"),
        ("digits", {"train.epochs": "1.5"}, "train.epochs must be a whole number"),
        ("digits", {"train.batch_size": "None"}, "train.batch_size cannot be None"),
        ("digits", {"train.groups.head.optimizer": "muon"}, "must be one of sgd, adam, not"),
        ("digits", {"train.steps": "0"}, "train.steps must be above 0"),
        ("digits", {"model.curvature": "-1"}, "model.curvature must be 0 or more"),
        ("digits", {"model.head": "klein"}, "model.head must be one of linear, poincare"),
        ("digits", {"model.backbone": "resnet19"}, "depth is 18, 20, 34 or 50, not 19"),
        (
            "digits",
            {"model.backbone": "lorentz_resnet20", "model.backbone_args.c": "0"},
            "backbone_args.c must be above 0",
        ),
        ("digits", {"model.backbone": "wrn-12-1"}, "depth is 10, 16, 22, 28, ..., not 12"),
        ("digits", {"model.backbone": "alexnet"}, "must be one of lenet, .*package.module:Name"),
        ("digits", {"train.batch_size": "6"}, "does not divide over 4 devices"),
        ("omniglot", {"model.head": "busemann"}, "few-shot model.head"),
        ("omniglot", {"augment.cutmix": "0.5"}, "few-shot episode cannot use"),
        ("digits", {"augment.cutmix": "50"}, "augment.cutmix must be from 0 to 1"),
        ("digits", {"train.growth": "0.5"}, "train.growth must be a list"),
        ("digits", {"train.growth": "(0.5, 0.75)"}, "train.growth must be pairs"),
        ("digits", {"train.growth": "[(0.5, 20)]"}, "train.growth must be pairs"),
        ("digits", {"train.growth": "[(0.5, 0.5), (0.2, 0.7)]"}, "train.growth must be pairs"),
        ("omniglot", {"augment.alternate_flips": "True"}, "needs epochs"),
        ("finetune", {"data.path": ""}, "data.path is empty"),
        ("cifar", {}, "there is no config cifar.*cifar10, cifar100"),
        ("mnist:lineal", {}, "no variant 'lineal'; it has .'clipped"),
    ],
)
def test_a_mistake_is_named(choice, settings, message):
    with pytest.raises(UserError, match=message):
        check_config(load_config(choice, settings)[1])


def test_a_config_file_with_a_misspelt_key_is_refused(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from hyperjax.config import default_config\n"
        "def get_config():\n"
        "    default_config().train.epoch = 3\n"
    )
    with pytest.raises(UserError, match=r'(?s)mine.py.*"epoch".*"epochs"'):
        load_config(str(tmp_path / "mine.py"), {})


def test_a_config_may_have_keys_of_its_own_that_are_no_misspelling(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from hyperjax.config import default_config\n"
        "def get_config():\n"
        "    config = default_config()\n"
        "    with config.unlocked():\n"
        "        config.mine = {'rate': 0.5, 'name': 'a'}\n"
        "    return config\n"
    )
    settings = {"mine.rate": "2", "mine.name": "b", "task_args.sizes": "[1, 'x']"}
    config = load_config(str(tmp_path / "mine.py"), {})[1]
    config = override(config, {key: parse_value(key, text) for key, text in settings.items()})
    assert {"mine.rate": 2.0, "mine.name": "b"}.items() <= experiment_keys(config).items()
    assert config.task_args.to_dict() == {"sizes": (1, "x")}
    for changes, message in [
        ({"mine.rte": 1}, "mean mine.rate"),
        ({"mine.rate": "x"}, "cannot be"),
    ]:
        with pytest.raises(UserError, match=message):
            override(config, changes)
    config.unlock().train.epoch = 3
    with pytest.raises(UserError, match=r"did you mean train\.epochs"):
        check_config(config)


@pytest.mark.parametrize("variants", ["unclipped,5shot", "5shot,unclipped"])
@pytest.mark.parametrize("name", ["cub", "mini_imagenet", "omniglot"])
def test_the_order_of_variants_does_not_matter(name, variants):
    config = load_config(f"{name}:{variants}", {})[1]
    assert (config.model.clip_radius, config.fewshot.shot) == (None, 5)


def test_a_setting_without_effect_is_pointed_out(caplog):
    load_config("cub", {"train.epochs": "1", "fewshot.way": "3"})
    assert caplog.messages == ["train.epochs has no effect with the other settings."]


@pytest.mark.parametrize(
    ("choice", "key", "warnings"),
    [
        ("digits:clipped_linear", "model.clip_radius", 1),
        ("digits:unclipped", "model.curvature", 1),
        ("digits", "model.clip_radius", 0),
        ("mnist:unclipped", "model.curvature", 0),
    ],
)
def test_a_scale_that_standardising_cancels_is_pointed_out(choice, key, warnings, caplog):
    load_config(choice, {key: "2"})
    assert [key in message for message in caplog.messages] == [True] * warnings


def test_a_sweep_refuses_to_count_one_experiment_twice(tmp_path):
    configs = dict(load_config(f"mnist:{name}", {}) for name in ("linear", "linear,clipped_linear"))
    with pytest.raises(UserError, match="are the same experiment"):
        sweep(configs, {"model.clip_radius": [2.0]}, tmp_path)


def test_validation_cadence_counts_only_when_it_chooses_the_weights():
    assert "train.validate_every" not in experiment_keys(default_config())
    choosing = override(default_config(), {"train.keep_best": True})
    assert "train.validate_every" in experiment_keys(choosing)
