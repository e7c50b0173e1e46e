"""How each benchmark's official scripts score: their tokenisation and their metrics' quirks."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np
from unidecode import unidecode

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards import Reward, load_reward
from dorb_fairseq.rewards.base import MeanReward, ratio
from dorb_fairseq.rewards.bleu import Bleu
from dorb_fairseq.rewards.kernels.lcs import lcs_lengths
from dorb_fairseq.rewards.kernels.texts import encode_texts
from dorb_fairseq.rewards.loading import describe_unknown
from dorb_fairseq.rewards.spec import parse_spec, split_list
from dorb_fairseq.rewards.tokenizers.base import Tokenizer
from dorb_fairseq.rewards.tokenizers.ptb import caption_words, ptb_tokens
from dorb_fairseq.text.sentences import sentence_lines

logger = logging.getLogger(__name__)


Normaliser = Callable[[Sequence[str]], list[str]]
Definitions = Mapping[str, Callable[[], Reward]]

_BLEU_ORDERS = {"bleu": 4, "bleu_1": 1, "bleu_2": 2, "bleu_3": 3, "bleu_4": 4}
_WEBNLG_REFERENCES = 3
_WEBNLG_UNSEEN = {"Artist", "Athlete", "CelestialBody", "MeanOfTransportation", "Politician"}

_WEBNLG_TOKEN = re.compile(r"\w+|\S")
_TOKENISED_END = re.compile(r" [^\w\s]+\s*$")
_CLINGING_PUNCTUATION = re.compile(r"[^\W\d](?:[,;:] |'s\b)")


@dataclass(frozen=True)
class Protocol:
    """Its normalisation applies only to the metrics that it defines. Others see the raw texts."""

    table: str  # the metrics reported by default
    definitions: Definitions
    normalise_outputs: Normaliser
    normalise_references: Normaliser
    max_references: int | None = None
    # The parts reported beside the whole, as masks over the inputs.
    subsets: Callable[[Sequence[Example]], dict[str, np.ndarray]] = lambda examples: {}
    # The table's columns that run a model, and so only on request, with their default options.
    # They read the texts as they are, but no more than `max_references`.
    learned: Mapping[str, Mapping[str, object]] = field(default_factory=dict)

    def learned_specs(self, choices: str) -> list[str]:
        """Every learned column, with the options that `choices` gives it, as in `qpp:model=DIR`."""
        specs: dict[str, list[str]] = {name: [] for name in self.learned}
        for spec in split_list(choices):
            if (name := parse_spec(spec).name.lower()) not in specs:
                raise DorbError(
                    f"--learned takes options for {' and '.join(specs)}, as in "
                    f"{next(iter(specs))}:model=NAME_OR_FOLDER; put {spec!r} in --metrics"
                )
            specs[name].append(spec)
        return [spec for name, own in specs.items() for spec in own or [name]]


def _each(function: Callable[[str], str]) -> Normaliser:
    return lambda texts: list(map(function, texts))


def _rewards(**specs: str) -> Definitions:
    return {name: partial(load_reward, spec) for name, spec in specs.items()}


def _bleus(variant: Callable[[int], Reward]) -> Definitions:
    return {name: partial(variant, order) for name, order in _BLEU_ORDERS.items()}


def _seen_and_unseen(examples: Sequence[Example]) -> dict[str, np.ndarray]:
    categories = [example.extras.get("category") for example in examples]
    if not all(categories):
        logger.warning("seen and unseen need categories: use --data, or the XML file as --ref")
        return {}
    unseen = np.array([str(category) in _WEBNLG_UNSEEN for category in categories])
    return {"seen": ~unseen, "unseen": unseen}


def normalise_webnlg_output(text: str) -> str:
    return " ".join(_WEBNLG_TOKEN.findall(unidecode(text).lower()))


def normalise_webnlg_reference(text: str) -> str:
    """The organisers fold references to ASCII after splitting, and outputs before."""
    return unidecode(" ".join(_WEBNLG_TOKEN.findall(text)).lower()).lower()


def normalise_captions(texts: Sequence[str]) -> list[str]:
    return [" ".join(caption_words(*pair)) for pair in pairwise([*texts, ""])]


def normalise_question(text: str) -> str:
    """Tokenising twice would split further, as `AT&T` stays whole and `at&t` does not."""
    is_tokenised = (
        text == text.lower()
        and _TOKENISED_END.search(text)
        and not _CLINGING_PUNCTUATION.search(text)
    )
    return text.strip() if is_tokenised else " ".join(ptb_tokens(text)).lower()


# Where an official script departs from a metric's usual definition. Texts come tokenised.


class MultiBleu(Bleu):
    """Moses' multi-bleu.perl on a fixed number of files, whose blank lines have length 0."""

    def __init__(self, order: int, files: int) -> None:
        super().__init__("en", order, tokenize="none")
        self._files = files
        self.settings = f"variant:multi-bleu|order:{order}|smooth:none"

    def _measure(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        padded = [
            replace(e, references=[*e.references, *[""] * (self._files - len(e.references))])
            for e in examples
        ]
        return super()._measure(hypotheses, padded)

    def _corpus_scores(self, statistics: np.ndarray) -> np.ndarray:
        matches, _ = np.hsplit(statistics[:, 2:], 2)
        return super()._corpus_scores(statistics) * matches.all(axis=1)


class CocoBleu(Bleu):
    """coco-caption's BLEU, whose guards against dividing by 0 show in a very small corpus."""

    def __init__(self, order: int) -> None:
        super().__init__("en", order, tokenize="none")
        self.settings = f"variant:coco|order:{order}|smooth:none"

    def _corpus_scores(self, statistics: np.ndarray) -> np.ndarray:
        matches, ngrams = np.hsplit(statistics[:, 2:], 2)
        log_precision = np.log((matches + 1e-15) / (ngrams + 1e-9)).mean(axis=1)
        log_brevity = np.minimum(1 - (statistics[:, 1] + 1e-9) / (statistics[:, 0] + 1e-15), 0)
        return np.exp(log_precision + log_brevity)


class CocoRougeL(MeanReward):
    """coco-caption's ROUGE-L: the best precision and the best recall, each of any reference."""

    _BETA = 1.2
    settings = f"variant:coco|beta:{_BETA}"

    def __init__(self) -> None:
        # Unlike its BLEU, it leaves whole a token with a no-break space.
        self._tokenizer = Tokenizer(lambda text: text.split(" "), needs_whole=lambda t: "\xa0" in t)

    def _score(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        encoded = encode_texts(hypotheses, examples, self._tokenizer)
        common = lcs_lengths(encoded)
        precision = ratio(common.max(axis=1), encoded.output_lengths())
        recall = ratio(common, encoded.reference_lengths()).max(axis=1)
        return ratio((1 + self._BETA**2) * precision * recall, recall + self._BETA**2 * precision)


_COCO_CAPTION = {**_bleus(CocoBleu), "rouge_l": CocoRougeL, **_rewards(meteor="meteor")}

PROTOCOLS = {
    "webnlg2017": Protocol(
        "bleu,meteor,ter,rouge_l",
        {
            **_bleus(partial(MultiBleu, files=_WEBNLG_REFERENCES)),
            **_rewards(meteor="meteor", ter="ter", rouge_l="rouge_l"),
        },
        _each(normalise_webnlg_output),
        _each(normalise_webnlg_reference),
        max_references=_WEBNLG_REFERENCES,
        subsets=_seen_and_unseen,
        learned={"entailment": {"cap": False}},
    ),
    "coco": Protocol(
        "bleu_1,bleu_2,bleu_3,bleu_4,meteor,rouge_l,cider",
        {**_COCO_CAPTION, **_rewards(cider="cider:tokenize=none")},
        normalise_captions,
        normalise_captions,
    ),
    "squad": Protocol(
        "bleu_4,meteor,rouge_l,qbleu",
        _COCO_CAPTION,
        _each(normalise_question),
        _each(normalise_question),
        max_references=1,
        learned={"qpp": {}, "qap": {}},
    ),
    "cnndm": Protocol(
        "rouge_1,rouge_2,rouge_lsum",
        _rewards(
            rouge_1="rouge_1:stem=true",
            rouge_2="rouge_2:stem=true",
            rouge_l="rouge_lsum:stem=true",  # what papers on this corpus call ROUGE-L
            rouge_lsum="rouge_lsum:stem=true",
        ),
        _each(sentence_lines),
        _each(sentence_lines),
    ),
}


def find_protocol(name: str | None, lang: str) -> Protocol | None:
    if name is None:
        return None
    if name not in PROTOCOLS:
        raise DorbError(describe_unknown("protocol", name, PROTOCOLS))
    if lang != "en":
        raise DorbError(
            f"the protocol {name} is for English, not {lang}: name --metrics without it"
        )
    return PROTOCOLS[name]
