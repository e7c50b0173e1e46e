"""Loads a user's own reward or schedule."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from dorb_fairseq.errors import DorbError


def load_object(location: str, name: str) -> Any:
    """Returns `name` from `location`, which is a `.py` file or an importable module."""
    if location.endswith(".py"):
        if not Path(location).is_file():
            raise DorbError(f"{location}:{name}: there is no file {Path(location).resolve()}")
        module = _import_file(Path(location).resolve())
    else:
        try:
            module = importlib.import_module(location)
        except ModuleNotFoundError as error:
            raise DorbError(f"{location}:{name}: {error}") from error
    if not hasattr(module, name):
        raise DorbError(f"{location} defines no {name!r}")
    return getattr(module, name)


@functools.cache
def _import_file(path: Path) -> ModuleType:
    # A name of its own, so that a user's `random.py` shadows nothing.
    name = f"_dorb_user_{len(sys.modules)}_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except SyntaxError as error:
        raise DorbError(
            f"importing {path} raised {type(error).__name__}: {error}; "
            "it must be Python, saved as UTF-8"
        ) from error
    return module
