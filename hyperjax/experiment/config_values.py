"""Whether each value of a config can be right, judged without importing any code that it names."""

import difflib
import json
import numbers
import os
from typing import Any

from ml_collections import ConfigDict

from hyperjax import ranges
from hyperjax.config import default_config, flatten, is_argument, key_types, refuse_removed
from hyperjax.errors import UserError
from hyperjax.experiment import registry

_ACCEPTED: dict[type, Any] = {
    int: numbers.Integral,
    float: numbers.Real,
    str: str | os.PathLike,
    bool: bool | int,
    tuple: tuple,
}
# These may be None, as may the keys that are None by default.
_MAY_BE_NONE = ("model.clip_radius", "data.crop_fraction", "train.epochs", "train.groups.")
_RESERVED = ("run", "format_version")  # in config.json


def check_values(config: ConfigDict, limits: bool = True) -> None:
    defaults = flatten(default_config())
    for key, value in flatten(config).items():
        if key not in defaults:
            _check_own(key, value)
        elif value is None:
            if defaults[key] is not None and not key.startswith(_MAY_BE_NONE):
                raise UserError(f"{key} cannot be None")
        elif value == "":  # This is most likely an unset shell variable.
            raise UserError(f"{key} is empty")
        elif not isinstance(value, _ACCEPTED[key_types()[key]]):
            raise UserError(f"{key} cannot be {value!r}")
        elif key in registry.TABLES:
            registry.look_up(value, key)
        else:
            ranges.check(key, value, limits)


def _check_own(key: str, value: Any) -> None:
    refuse_removed(key)
    if key.split(".")[0] in _RESERVED:
        raise UserError(f"{key} cannot be a key of your own, since config.json uses that name")
    section, _, name = key.rpartition(".")
    beside = [
        known.rpartition(".")[2] for known in key_types() if known.rpartition(".")[0] == section
    ]
    if not is_argument(key) and (near := difflib.get_close_matches(name, beside, 1, 0.88)):
        meant = f"{section}.{near[0]}".lstrip(".")
        raise UserError(f"there is no setting {key}; did you mean {meant}?")
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise UserError(
            f"{key} must be a finite number, text, True, False, None or a list of those, so that "
            f"config.json can hold it; not {value!r}"
        ) from None
