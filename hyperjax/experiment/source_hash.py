"""A hash of a user's code, by which changed code is known to be another experiment."""

import ast
import contextlib
import dataclasses
import functools
import importlib.util
import inspect
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from hyperjax.hashing import digest


def source_hash(component: Any, module_name: str) -> str:
    """A hash of the component's module, and of every module of the user's that it imports."""
    module = sys.modules[module_name]
    if not Path(getattr(module, "__file__", None) or "").is_file():
        return digest(*_definition(component, module, set()))
    return _hash_files(component, module)


# With the cache, a file that is edited during a sweep keeps the hash of the code that is running.
@functools.cache
def _hash_files(component: Any, module: types.ModuleType) -> str:
    sources: dict[str, bytes] = {}
    _collect(Path(str(module.__file__)), module.__package__, module.__name__.split(".")[0], sources)
    return digest(*sorted(sources.values()))


def _collect(file: Path, package: str | None, project: str, sources: dict[str, bytes]) -> None:
    if str(file) in sources:
        return
    source = sources[str(file)] = file.read_bytes().replace(b"\r\n", b"\n")
    for name in _imported(source, package) if file.suffix == ".py" else ():
        top = name.split(".")[0]
        is_own = top == project or not _is_library(_spec(top))
        if is_own and top != "hyperjax" and (spec := _spec(name)) and spec.has_location:
            _collect(Path(str(spec.origin)), spec.parent, project, sources)


def _imported(source: bytes, package: str | None) -> Iterator[str]:
    """Every name that might be a module which the source imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _spec(name: str) -> ModuleSpec | None:
    with contextlib.suppress(ImportError, ValueError):  # It may name a class or a value.
        return importlib.util.find_spec(name)
    return None


def _is_library(spec: ModuleSpec | None) -> bool:
    if spec is None:
        return True
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    homes = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return all(any(Path(str(place)).is_relative_to(home) for home in homes) for place in places)


def _definition(value: Any, module: types.ModuleType, seen: set[int]) -> Iterator[Any]:
    """A notebook has no file, so there the compiled code counts, with the globals that it names."""
    value = inspect.unwrap(value) if callable(value) else value
    inner: list[Any] = []
    if isinstance(value, int | float | str | bytes | None):
        yield value
    elif isinstance(value, tuple | list | dict):
        inner = list(value.items() if isinstance(value, dict) else value)
    elif isinstance(value, types.CodeType):
        yield value.co_code, value.co_names
        inner = [*value.co_consts, *map(vars(module).get, value.co_names)]
    elif getattr(value, "__module__", None) == module.__name__ and id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, types.FunctionType):
            inner = [value.__code__, value.__defaults__, value.__kwdefaults__]
        elif isinstance(value, type):
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            public = [v for k, v in vars(value).items() if callable(v) or not k.startswith("_")]
            inner = [*value.__bases__, *public, *(field.default for field in fields)]
    elif callable(value):
        yield getattr(value, "__name__", None)
    for each in inner:
        yield from _definition(each, module, seen)
