"""Lists what `gpu.sh` needs on another machine, at the versions that are installed here."""

import argparse
import re
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

NEEDED = ("dorb-fairseq", "pytest", "hypothesis")
# The first two must suit the machine's GPU, and Cython only builds fairseq.
NEVER_PACKED = ("torch", "torchaudio", "cython")
# Large, and on nearly any machine that is set up for machine learning.
USUALLY_THERE = ("numpy", "numba", "matplotlib", "pillow", "lxml", "pyarrow")

Versions = dict[str, str | None]


def read_installed(text: str) -> Versions:
    """From `pip freeze`, or from names alone, separated by commas or white space."""
    entries = (entry.rstrip(".").partition("==") for entry in re.findall(r"[^\s,]+", text))
    return {canonicalize_name(name): version or None for name, _, version in entries}


def is_met(need: Requirement, installed: Versions) -> bool:
    if (name := canonicalize_name(need.name)) not in installed:
        return False
    version = installed[name]
    return version is None or need.specifier.contains(version, prereleases=True)


def missing(installed: Versions, python_version: str) -> list[str]:
    machine = {"python_version": python_version, "python_full_version": f"{python_version}.0"}
    found: set[str] = set()
    wanted = list(map(Requirement, NEEDED))
    while wanted:
        need = wanted.pop()
        name = canonicalize_name(need.name)
        is_needed = not need.marker or need.marker.evaluate({**machine, "extra": ""})
        if not is_needed or name in found or name in NEVER_PACKED or is_met(need, installed):
            continue
        found.add(name)
        # omegaconf 2.0 has a specifier that is no longer valid.
        texts = (re.sub(r"(>=[\d.]+)\.\*", r"\1", text) for text in metadata.requires(name) or ())
        wanted += map(Requirement, texts)
    return [f"{name}=={metadata.version(name)}" for name in sorted(found - {"dorb-fairseq"})]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python_version", help="that machine's, such as 3.12")
    parser.add_argument("installed", nargs="?", type=Path, help="a list of its packages")
    args = parser.parse_args()
    text = args.installed.read_text() if args.installed else " ".join(USUALLY_THERE)
    print(*missing(read_installed(text), args.python_version))


if __name__ == "__main__":
    main()
