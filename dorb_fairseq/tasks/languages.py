"""Turns the data's names for languages into the codes that rewards take."""

import re
from collections.abc import Sequence
from dataclasses import replace

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import TARGET_LANG, Example
from dorb_fairseq.rewards.spec import split_list
from dorb_fairseq.text.languages import language_of


class Languages:
    def __init__(self, targets: Sequence[str], flag: str | None) -> None:
        """`flag` is --reward-lang: every row's language, or the codes of names, as in `cn=zh`."""
        self._all_rows, self._codes = _parse_flag(flag)
        self.targets = list(dict.fromkeys(map(self.of_target, targets)))

    def extras(self, target: str) -> dict[str, str]:
        """An example's `extras`. Empty for data in one language, which rewards are loaded for."""
        return {} if self.targets == [target] else {TARGET_LANG: target}

    def relabel(self, examples: Sequence[Example]) -> Sequence[Example]:
        """Applies --reward-lang to examples that name their language, as a table's may."""
        if not (self._all_rows or self._codes):
            return examples
        return [
            replace(e, extras={**e.extras, TARGET_LANG: self.of_target(e.lang)}) if e.lang else e
            for e in examples
        ]

    def of_source(self, name: str) -> str:
        return self._codes.get(name.lower()) or self._codes.get(language_of(name), name)

    def of_target(self, name: str) -> str:
        return self._all_rows or self.of_source(name)


def _parse_flag(flag: str | None) -> tuple[str | None, dict[str, str]]:
    items = split_list(flag or "")
    if len(items) == 1 and "=" not in items[0]:
        return items[0], {}
    pairs = [re.fullmatch(r"([^=]+?) *= *([^=]+)", item) for item in items]
    if not all(pairs):
        raise DorbError(
            f"--reward-lang {flag} must be one language, or NAME=CODE pairs as in cn=zh,jp=ja"
        )
    return None, {pair[1].lower(): pair[2] for pair in pairs if pair}
