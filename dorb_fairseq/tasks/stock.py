"""What fairseq's own tasks, and a user's, say about their languages and outputs.

They share no interface for this, so all probing of them is here.
"""

import copy
import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from fairseq.data import LanguagePairDataset
from fairseq.data.audio.speech_to_text_dataset import SpeechToTextDataset
from fairseq.data.multilingual.multilingual_data_manager import MultilingualDatasetManager
from fairseq.tasks.speech_to_text import SpeechToTextTask
from fairseq.tasks.translation import TranslationTask
from fairseq.tasks.translation_from_pretrained_bart import TranslationFromPretrainedBARTTask
from fairseq.tasks.translation_multi_simple_epoch import TranslationMultiSimpleEpochTask

from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.decoding.rules import OutputForm
from dorb_fairseq.errors import DorbError
from dorb_fairseq.patching import Method, around
from dorb_fairseq.tasks.languages import Languages

logger = logging.getLogger(__name__)

_IDS_A_PAIR = 2**40


class Pair(NamedTuple):
    source: str
    target: str


class StockTask:
    def __init__(self, task: Any, flags: Any, reward_lang: str | None) -> None:
        self.wrapped, self._flags = task, flags
        self.target_dictionary = dictionary = task.target_dictionary
        named = getattr(flags, "target_lang", None)
        self._targets = getattr(task, "target_langs", None) or [named or "en"]
        self.languages = languages = Languages(self._targets, reward_lang)
        source = getattr(flags, "source_lang", None) or languages.targets[0]
        self.usual_pair = Pair(languages.of_source(source), languages.targets[0])

        self.tags = _language_tags(task)
        self.tag_tokens = {dictionary.index(x): y for x, y in self.tags.items() if x in dictionary}
        self._goes_by_tags = bool(self.tag_tokens) and not named

    @property
    def max_output_length(self) -> int | None:
        return getattr(self.wrapped, "max_output_length", None)

    def rows(self, split: str) -> Iterator[Batch]:
        """Each item of a split, as a batch of one."""
        task = copy.copy(self.wrapped)
        task.datasets = {}  # leaves alone the splits that are in use
        task.load_dataset(split)
        dataset = task.datasets[split]
        return (dataset.collater([dataset[index]]) for index in range(len(dataset)))

    def pairs(self, batch: Batch) -> list[Pair]:
        """The languages of each row."""
        size, targets = len(batch["net_input"]["src_tokens"]), batch.get("target")
        if loaded := getattr(getattr(self.wrapped, "data_manager", None), "loaded_pairs", None):
            if targets is None:
                _require_one(self._targets)
            return [self._pair(*loaded[row // _IDS_A_PAIR]) for row in batch["id"].tolist()]
        if not self._goes_by_tags:
            return [self.usual_pair] * size
        rows = [self.output_form.opening] * size if targets is None else targets.tolist()
        names = (next(filter(None, map(self.tag_tokens.get, row)), None) for row in rows)
        return [self._pair(name, name) if name else self.usual_pair for name in names]

    @cached_property
    def output_form(self) -> OutputForm:
        """From the flags where they settle it, and else from the first training target."""
        task, flags, dictionary = self.wrapped, self._flags, self.target_dictionary
        bos, eos = dictionary.bos(), dictionary.eos()
        if isinstance(task, TranslationFromPretrainedBARTTask):
            tag = dictionary.index(f"[{flags.target_lang}]")
            return OutputForm(tag, [bos] if flags.prepend_bos else [], tag)
        if isinstance(task, TranslationMultiSimpleEpochTask):
            _require_one(self._targets)
            tag = task.data_manager.get_decoder_langtok(self._targets[0], flags.langtoks["main"][1])
            if flags.lang_tok_replacing_bos_eos:
                return OutputForm(tag or eos, [], eos)
            return OutputForm(eos, [tag] if tag else [], eos)

        _require_one(list(self.tag_tokens.values()))
        row: Batch = {}
        with suppress(FileNotFoundError):
            row = next(self.rows(getattr(flags, "train_subset", None) or "train"), row)
        if row.get("target") is not None and "prev_output_tokens" in row["net_input"]:
            *body, stop = (x for x in row["target"][0].tolist() if x != dictionary.pad())
            opening = list(takewhile({bos, *self.tag_tokens}.__contains__, body))
            return OutputForm(int(row["net_input"]["prev_output_tokens"][0, 0]), opening, stop)
        if type(task) is TranslationTask:
            return OutputForm(eos, [], eos)
        raise DorbError(
            f"{type(task).__name__} has no training targets to show how its outputs start and end: "
            "give it a training split with targets"
        )

    def _pair(self, source: str | None, target: str) -> Pair:
        return Pair(self.languages.of_source(source or target), self.languages.of_target(target))


def _require_one(targets: list[str]) -> None:
    if len(names := sorted(set(targets))) > 1:
        raise DorbError(
            f"inputs without targets do not say which of {', '.join(names)} to write: "
            "set the task up for one target language"
        )


def _language_tags(task: Any) -> dict[str, str]:
    """Each tag's language, as mBART, the multilingual tasks and the speech task spell them."""
    langs = getattr(task, "langs", None) or ()
    langs = langs.split(",") if isinstance(langs, str) else langs
    tags = {form.format(lang): lang for lang in langs for form in ("[{}]", "__{}__")}
    spoken = filter(SpeechToTextDataset.is_lang_tag, task.target_dictionary.symbols)
    return tags | {tag: tag.removeprefix("<lang:").removesuffix(">") for tag in spoken}


class _NumberedPair(LanguagePairDataset):
    """Encodes its language pair in its ids, which are all that every collater keeps with a row.

    Language tags would not do, since a model can be trained without them.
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


@around(SpeechToTextTask, "build_criterion")
def _build_criterion(original: Method, task: Any, cfg: Any) -> Any:
    """Sets the flag that the speech task demands for targets with language tags."""
    if task.data_cfg.prepend_tgt_lang_tag and getattr(cfg, "ignore_prefix_size", None) == 0:
        logger.info("targets open with a language tag, so --ignore-prefix-size is 1")
        cfg.ignore_prefix_size = 1
    return original(task, cfg)
