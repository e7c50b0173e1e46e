"""How each benchmark's official scripts score."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation import normalise
from dorb_fairseq.evaluation.variants import CocoBleu, CocoRougeL, MultiBleu
from dorb_fairseq.example import Example
from dorb_fairseq.rewards import Reward, load_reward
from dorb_fairseq.rewards.loading import describe_unknown
from dorb_fairseq.rewards.spec import parse_spec, split_list
from dorb_fairseq.text.sentences import sentence_lines

logger = logging.getLogger(__name__)

Normaliser = Callable[[Sequence[str]], list[str]]
Definitions = Mapping[str, Callable[[], Reward]]

_BLEU_ORDERS = {"bleu": 4, "bleu_1": 1, "bleu_2": 2, "bleu_3": 3, "bleu_4": 4}
_WEBNLG_REFERENCES = 3
_WEBNLG_UNSEEN = {"Artist", "Athlete", "CelestialBody", "MeanOfTransportation", "Politician"}


@dataclass(frozen=True)
class Protocol:
    """It rules the metrics that it defines. Any other sees the texts as they are."""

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


_COCO_CAPTION = {**_bleus(CocoBleu), "rouge_l": CocoRougeL, **_rewards(meteor="meteor")}

PROTOCOLS = {
    "webnlg2017": Protocol(
        "bleu,meteor,ter,rouge_l",
        {
            **_bleus(partial(MultiBleu, files=_WEBNLG_REFERENCES)),
            **_rewards(meteor="meteor", ter="ter", rouge_l="rouge_l"),
        },
        _each(normalise.webnlg_output),
        _each(normalise.webnlg_reference),
        max_references=_WEBNLG_REFERENCES,
        subsets=_seen_and_unseen,
        learned={"entailment": {"cap": False}},
    ),
    "coco": Protocol(
        "bleu_1,bleu_2,bleu_3,bleu_4,meteor,rouge_l,cider",
        {**_COCO_CAPTION, **_rewards(cider="cider:tokenize=none")},
        normalise.captions,
        normalise.captions,
    ),
    "squad": Protocol(
        "bleu_4,meteor,rouge_l,qbleu",
        _COCO_CAPTION,
        _each(normalise.question),
        _each(normalise.question),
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
