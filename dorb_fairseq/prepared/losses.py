"""Names what a text loses on its way through a vocabulary's tokens."""

import re
from collections import Counter
from collections.abc import Callable

# Losses that are not simply a character's. The manifest counts them under these names.
SPACES = " "  # in a run, or at an end of a text
BESIDE_ADDED_TOKENS = "<added>"  # a source's spacing there
RARE_WORDS = "<unk>"

_EXTRA_SPACE = re.compile(r"\A | \Z|  ")


class Losses:
    def __init__(self, round_trip: Callable[[str], str]) -> None:
        """`round_trip` gives a text as it comes back from its tokens."""
        self._round_trip = round_trip
        self._survivals: dict[str, bool] = {}  # `functools.cache` would not reach a spawned worker

    def survives(self, part: str) -> bool:
        if part not in self._survivals:
            self._survivals[part] = self._round_trip(f"a{part}a") == f"a{part}a"
        return self._survivals[part]

    def between(self, text: str, back: str) -> set[str]:
        """The characters that keep `text` from coming back. Not the e of an e that is accented."""
        if text == back:
            return set()
        lost = {c for c in set(text) if not self.survives(c) and text.count(c) > back.count(c)}
        if _EXTRA_SPACE.search(text) and not self.survives("  "):
            lost.add(SPACES)
        return lost or _lost_in_context(text, back)


def _lost_in_context(text: str, back: str) -> set[str]:
    text, back = text.replace(" ", ""), back.replace(" ", "")
    if text == back:
        return {SPACES}
    first_changed = next((c for c, d in zip(text, back, strict=False) if c != d), text[-1:])
    return set(Counter(text) - Counter(back)) or {first_changed or SPACES}
