"""Has fairseq's own BLEUs score our tasks' real text, split as its language needs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from fairseq import scoring
from fairseq.scoring import BaseScorer

from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.writing import check_writing
from dorb_fairseq.example import Example
from dorb_fairseq.rewards import Reward, load_reward
from dorb_fairseq.tasks.config import ScorerConfig
from dorb_fairseq.tasks.scorers import RewardScorer, next_example
from dorb_fairseq.text.lines import from_one_line
from dorb_fairseq.text.scripts import UNKNOWN_IN_REFERENCE

if TYPE_CHECKING:
    from sacrebleu.metrics import BLEUScore

# Nobody has asked for MeCab here, so its absence must not stop a program.
_TOKENIZE = "tokenize=fallback"
_LANGUAGE_FLAG = "--scoring dorb_bleu --scoring-lang"


@cache
def load_bleu(lang: str, options: str = _TOKENIZE) -> Reward:
    bleu = load_reward(f"bleu:{options}", lang)
    bleu.as_written = True
    return bleu


def corpus_bleu(
    bleu: Reward, outputs: Sequence[str], targets: Sequence[str], examples: Sequence[Example]
) -> "BLEUScore":
    """Against the `targets`, as `T-` lines have them. The `examples` give any languages."""
    from sacrebleu.metrics import BLEU

    rows = [
        replace(example, references=[target.replace("<<unk>>", UNKNOWN_IN_REFERENCE)])
        for target, example in zip(targets, examples, strict=True)
    ]
    length, wanted, *counts = map(int, bleu.statistics(outputs, rows).sum(axis=0))
    return BLEU.compute_bleu(counts[:4], counts[4:], length, wanted, smooth_method="exp")


class _DefaultScorer(RewardScorer):
    """`dorb score`'s BLEU, where fairseq would count subword pieces. It never stops the program."""

    metric = "bleu"
    lang_flag = _LANGUAGE_FLAG

    def add_string(self, ref: str, pred: str) -> None:
        self._examples.append(next_example(ref))
        self.pred.append(pred)

    def result_string(self) -> str:
        try:
            return super().result_string().replace("bleu = ", "BLEU4 = ", 1)
        except DorbError as error:
            return f"no BLEU: {error}"


class _SacrebleuScorer(BaseScorer):
    """fairseq's, which splits every language as English unless told otherwise."""

    def __init__(self, cfg: Any, lang: str) -> None:
        super().__init__(cfg)
        self._bleu = load_bleu(lang, f"{_TOKENIZE}:lowercase={cfg.sacrebleu_lowercase}")
        self._examples: list[Example] = []

    def add_string(self, ref: str, pred: str) -> None:
        super().add_string(ref, pred)
        self._examples.append(next_example(ref))

    def score(self) -> float:
        return self._result().score

    def result_string(self) -> str:
        return self._result().format()

    def _result(self) -> "BLEUScore":
        check_writing([self._bleu], self._examples, _LANGUAGE_FLAG)
        return corpus_bleu(self._bleu, self.pred, self.ref, self._examples)


def _build_scorer(choice: Any, dictionary: Any) -> Any:
    """fairseq shows it nothing of the task but the dictionary, so ours give that their language."""
    if (lang := getattr(dictionary, "prepared_lang", None)) is None:
        return _fairseqs_build_scorer(choice, dictionary)
    name = getattr(choice, "_name", choice)
    if name == "bleu":
        scorer: Any = _DefaultScorer(ScorerConfig(scoring_lang=lang, scoring_options=_TOKENIZE))
    else:
        scorer = _fairseqs_build_scorer(choice, dictionary)
    cfg = scorer.cfg
    if name == "sacrebleu" and cfg.sacrebleu_tokenizer == "13a" and not cfg.sacrebleu_char_level:
        scorer = _SacrebleuScorer(cfg, lang)
    if add := getattr(scorer, "add_string", None):
        scorer.add_string = lambda ref, pred: add(from_one_line(ref), from_one_line(pred))
    return scorer


_fairseqs_build_scorer, scoring.build_scorer = scoring.build_scorer, _build_scorer
