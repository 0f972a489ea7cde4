"""`--config=FILE_OR_NAME[:VARIANT,...]` and `--config.KEY=VALUE`."""

import runpy
from pathlib import Path

from etils import epath
from ml_collections import ConfigDict

from hyperjax import configs
from hyperjax.config import override, parse_value
from hyperjax.errors import UserError
from hyperjax.experiment.registry import own_code
from hyperjax.experiment.run.run import refuse_to_import
from hyperjax.experiment.starting.checks import warn_of_unused
from hyperjax.experiment.workdir.record import read_record

_SHIPPED = Path(configs.__file__).parent


def split_settings(argv: list[str], prefix: str) -> tuple[dict[str, str], list[str]]:
    """Take `PREFIXKEY=VALUE`, `PREFIXKEY VALUE` and a bare `PREFIXKEY` out of the arguments."""
    settings, others, remaining = {}, [], list(argv)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith(prefix):
            others.append(argument)
            continue
        key, equals, text = argument.removeprefix(prefix).partition("=")
        if not equals:
            text = remaining.pop(0) if remaining and not remaining[0].startswith("--") else "True"
        settings[key] = text
    return settings, others


def refuse_arguments(argv: list[str]) -> None:
    if argv[1:]:
        raise UserError(f"unexpected argument {argv[1]!r}: settings look like --config.KEY=VALUE")


def load_config(choice: str, settings: dict[str, str]) -> tuple[str, ConfigDict]:
    """A name for the run, and the config of a file or shipped name, with variants and settings."""
    source, _, variants = choice.partition(":")
    path = Path(source) if source.endswith(".py") else _SHIPPED / f"{source}.py"
    if path.parent == Path("configs") and path.parent.is_file():
        path = _SHIPPED / path.name  # Without symbolic links, a checkout has a file in that place.
    if not path.is_file():
        shipped = ", ".join(sorted(file.stem for file in _SHIPPED.glob("[!_]*.py")))
        raise UserError(f"there is no config {source}. Give a .py file, or one of: {shipped}")
    try:
        module = runpy.run_path(str(path))
        config = module["get_config"]()
    except (AttributeError, KeyError, SyntaxError, TypeError) as error:
        own = " To add keys of your own, use config.unlocked()." if "locked" in str(error) else ""
        raise UserError(f"{path} must have a working get_config(): {error}{own}") from error
    known = module.get("VARIANTS", {})
    chosen = variants.split(",") if variants else []
    if unknown := [variant for variant in chosen if variant not in known]:
        raise UserError(f"{source} has no variant {unknown[0]!r}; it has {list(known)}")
    chosen = [variant for variant in known if variant in chosen]  # the file's order, not the user's
    for variant in chosen:
        config = override(config, known[variant])
    if chosen:
        config = override(config, {"variant": ",".join(chosen)})
    return "-".join([path.stem, *chosen]), _with_settings(config, settings)


def stored_config(workdir: epath.Path, settings: dict[str, str], trust_code: bool) -> ConfigDict:
    """The config of a run, with settings. Code that the user names in those needs no more trust."""
    config = read_record(workdir).config
    if not trust_code:
        refuse_to_import(workdir, {k: v for k, v in own_code(config).items() if k not in settings})
    return _with_settings(config, settings)


def _with_settings(config: ConfigDict, settings: dict[str, str]) -> ConfigDict:
    config = override(config, {key: parse_value(key, text) for key, text in settings.items()})
    warn_of_unused(config, settings)
    return config
