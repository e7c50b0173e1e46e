"""Finds the languages of each row of a batch, under tasks that mix several."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fairseq.data import LanguagePairDataset
from fairseq.data.audio.speech_to_text_dataset import SpeechToTextDataset
from fairseq.data.multilingual.multilingual_data_manager import MultilingualDatasetManager

from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import TARGET_LANG, Example
from dorb_fairseq.patching import Method, around
from dorb_fairseq.rewards.spec import split_list
from dorb_fairseq.text.languages import language_of

_IDS_A_PAIR = 2**40


class Pair(NamedTuple):
    source: str
    target: str


class Languages:
    def __init__(self, task: Any, task_flags: Any, flag: str | None) -> None:
        """`flag` is --reward-lang: every row's language, or the codes of names, as in `cn=zh`."""
        self._manager = getattr(task, "data_manager", None)
        self._all_rows, self._codes = _parse_flag(flag)
        named = getattr(task_flags, "target_lang", None)
        listed = getattr(task, "target_langs", None) or [named or "en"]
        self.targets = list(dict.fromkeys(map(self._of_target, listed)))  # as far as they are known
        source = self._of_source(getattr(task_flags, "source_lang", None) or self.targets[0])
        self.usual = Pair(source, self.targets[0])

        dictionary = task.target_dictionary
        self.tags = _language_tags(task)
        own = [] if named else [tag for tag in self.tags if tag in dictionary]
        self._tagged = {dictionary.index(tag): self.tags[tag] for tag in own}

    def of_rows(self, batch: Batch) -> list[Pair]:
        """For a batch of stock data."""
        if pairs := getattr(self._manager, "loaded_pairs", None):
            found = (pairs[row // _IDS_A_PAIR] for row in batch["id"].tolist())
            return [Pair(self._of_source(x or y), self._of_target(y)) for x, y in found]
        if not self._tagged:
            return [self.usual] * len(batch["target"])
        names = (
            next((self._tagged[token] for token in row if token in self._tagged), None)
            for row in batch["target"].tolist()
        )
        return [Pair(self._of_source(x), self._of_target(x)) if x else self.usual for x in names]

    def extras(self, target: str) -> dict[str, str]:
        """Data in one language leaves it to the rewards, which are loaded for the usual one."""
        return {} if self.targets == [target] else {TARGET_LANG: target}

    def relabel(self, examples: Sequence[Example]) -> Sequence[Example]:
        """Applies --reward-lang to examples that name their language, as a table's may."""
        if not (self._all_rows or self._codes):
            return examples
        return [
            replace(e, extras={**e.extras, TARGET_LANG: self._of_target(e.lang)}) if e.lang else e
            for e in examples
        ]

    def _of_source(self, name: str) -> str:
        return self._codes.get(name.lower()) or self._codes.get(language_of(name), name)

    def _of_target(self, name: str) -> str:
        return self._all_rows or self._of_source(name)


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


def _language_tags(task: Any) -> dict[str, str]:
    """Each tag's language, as mBART, the multilingual tasks and the speech task spell them."""
    langs = getattr(task, "langs", None) or ()
    langs = langs.split(",") if isinstance(langs, str) else langs
    tags = {form.format(lang): lang for lang in langs for form in ("[{}]", "__{}__")}
    spoken = filter(SpeechToTextDataset.is_lang_tag, task.target_dictionary.symbols)
    return tags | {tag: tag.removeprefix("<lang:").removesuffix(">") for tag in spoken}


class _NumberedPair(LanguagePairDataset):
    """Tells its pair in its ids, the one thing that all of fairseq's collaters keep with a row.

    A row's tags may not tell, since a model can be trained without them.
    """

    first_id: int

    def __getitem__(self, index: int) -> dict[str, Any]:
        return super().__getitem__(index) | {"id": self.first_id + int(index)}


@around(MultilingualDatasetManager, "load_langpair_dataset")
def _number_pair(
    original: Method, manager: Any, path: str, split: str, *args: Any, **kwargs: Any
) -> Any:
    """The first pair keeps its ids, and `fairseq-generate` loads no other."""
    dataset = original(manager, path, split, *args, **kwargs)
    pairs, pair = vars(manager).setdefault("loaded_pairs", []), (args[0], args[2])
    if pair not in pairs:
        pairs.append(pair)
    dataset.__class__ = _NumberedPair
    dataset.first_id = pairs.index(pair) * _IDS_A_PAIR
    return dataset
