"""Lists the installed versions of what `gpu.sh` needs beyond torch, numpy and numba."""

from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ON_THE_MACHINE = {"torch", "torchaudio", "numpy", "numba", "cython"}  # Cython only builds fairseq

found: set[str] = set()
wanted = ["dorb-fairseq", "pytest", "hypothesis"]
while wanted:
    name = canonicalize_name(wanted.pop())
    if name not in found | ON_THE_MACHINE:
        found.add(name)
        # omegaconf 2.0 has a specifier that is no longer valid.
        needs = [Requirement(text.replace(".*", "")) for text in metadata.requires(name) or ()]
        wanted += [x.name for x in needs if not x.marker or x.marker.evaluate({"extra": ""})]
print(*(f"{name}=={metadata.version(name)}" for name in sorted(found - {"dorb-fairseq"})))
