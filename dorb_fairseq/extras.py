"""Imports the libraries of the `hf` and `lora` extras, or says in one line why it cannot."""

import importlib
from importlib import metadata, util
from typing import Any

from dorb_fairseq.errors import DorbError

# Each library's extra and oldest version, as in pyproject.toml. pip holds to them only when asked
# for the extra, and transformers 5.0 silently gives wrong logits and language tags.
LIBRARIES = {"transformers": ("hf", "5.17"), "peft": ("lora", "0.18")}


def import_extra(library: str, needed_by: str) -> Any:
    extra, oldest = LIBRARIES[library]
    install = f"pip install 'dorb-fairseq[{extra}]'"
    if util.find_spec(library) is None or not any(metadata.distributions(name=library)):
        raise DorbError(f"{needed_by} needs the {extra} extra: {install}")
    from packaging.version import Version  # comes with either library

    if Version(version := metadata.version(library)) < Version(oldest):
        raise DorbError(f"{needed_by} needs {library} {oldest} or later, not {version}: {install}")
    try:
        return importlib.import_module(library)
    except (ImportError, OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise DorbError(
            f"{library} {version} is installed but fails to import: {reason}"
        ) from error
