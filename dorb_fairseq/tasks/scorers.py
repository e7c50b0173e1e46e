"""`fairseq-generate --scoring`: `dorb_NAME` for each reward, and fairseq's BLEUs on real text."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from fairseq import scoring
from fairseq.data.data_utils import infer_language_pair
from fairseq.scoring import BaseScorer, register_scorer

from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.checks import check_outputs, check_writing
from dorb_fairseq.example import Example
from dorb_fairseq.patching import Method, around
from dorb_fairseq.prepared.manifest import MANIFEST_FILE, read_manifest
from dorb_fairseq.rewards import Reward, load_reward
from dorb_fairseq.rewards.loading import BUILT_IN
from dorb_fairseq.tasks.config import ScorerConfig
from dorb_fairseq.text.lines import from_one_line
from dorb_fairseq.text.scripts import UNKNOWN_IN_REFERENCE

if TYPE_CHECKING:
    from sacrebleu.metrics import BLEUScore

    from dorb_fairseq.evaluation.metrics import Measurement, Metrics

# Splits Japanese by character if MeCab is missing, so that fairseq's default BLEU always works.
_TOKENIZE = "tokenize=fallback"
_LANGUAGE_FLAG = "--scoring dorb_bleu --scoring-lang"

# fairseq gives a scorer one reference and no id. It goes through each batch in order, right after
# decoding it, so a queue of the batch's examples supplies the rest.
_unscored_rows: deque[Example] = deque()


def queue_examples(examples: Iterable[Example]) -> None:
    """Tells the scorer whose outputs come next, so that it can use all their references."""
    _unscored_rows.clear()
    _unscored_rows.extend(examples)


def _next_example(reference: str) -> Example:
    """The example of the row being scored. A stock task queues none, and has one `reference`."""
    return _unscored_rows.popleft() if _unscored_rows else Example("", [reference])


class RewardScorer(BaseScorer):
    metric: ClassVar[str]
    lang_flag = "--scoring-lang"
    fails_early = True  # whether the first row is checked at once, before the rest are decoded

    def __init__(self, cfg: ScorerConfig) -> None:
        super().__init__(cfg)
        queue_examples([])
        self._examples: list[Example] = []
        self._lang = cfg.scoring_lang or _target_language(cfg)
        self._metrics = self._load_metrics()  # so that a bad setting stops the run before decoding

    def add_string(self, ref: str, pred: str) -> None:
        self._examples.append(_next_example(ref))
        self.pred.append(pred)
        if self.fails_early and len(self.pred) == 1:
            self._metrics.check_examples(self._examples)

    def score(self) -> float:
        return next(iter(self._measure().values())).scores()[0]

    def result_string(self) -> str:
        measurements = self._measure().items()
        return "; ".join(
            f"{name} = {m.scores()[0]:.2f} ({m.signature})" for name, m in measurements
        )

    def _load_metrics(self) -> "Metrics":
        from dorb_fairseq.evaluation.metrics import Metrics  # numba is slow to load

        options = self.cfg.scoring_options.strip().removeprefix(":")
        spec = f"{self.metric}:{options}" if options else self.metric
        return Metrics(spec, self.cfg.scoring_protocol, self._lang or "en", self.lang_flag)

    def _measure(self) -> dict[str, "Measurement"]:
        check_outputs(self.pred, self._examples, "the generated text")
        return self._metrics.measure([self.pred], self._examples)


def _target_language(cfg: ScorerConfig) -> str | None:
    """Found as the task finds it, since a scorer has no access to the task."""
    named, data = getattr(cfg, "target_lang", None), getattr(cfg, "data", None)
    if named or not (data and Path(data).is_dir()):
        return named
    if Path(data, MANIFEST_FILE).is_file():
        return read_manifest(Path(data)).target_lang
    return infer_language_pair(data)[1]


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
    fails_early = False

    def result_string(self) -> str:
        try:
            return super().result_string().replace("bleu = ", "BLEU4 = ", 1)
        except DorbError as error:
            return f"no BLEU: {error}"


class _SacrebleuScorer(BaseScorer):
    """In place of fairseq's, which splits every language as English by default."""

    def __init__(self, cfg: Any, lang: str) -> None:
        super().__init__(cfg)
        self._bleu = load_bleu(lang, f"{_TOKENIZE}:lowercase={cfg.sacrebleu_lowercase}")
        self._examples: list[Example] = []

    def add_string(self, ref: str, pred: str) -> None:
        super().add_string(ref, pred)
        self._examples.append(_next_example(ref))

    def score(self) -> float:
        return self._result().score

    def result_string(self) -> str:
        return self._result().format()

    def _result(self) -> "BLEUScore":
        check_writing([self._bleu], self._examples, _LANGUAGE_FLAG)
        return corpus_bleu(self._bleu, self.pred, self.ref, self._examples)


@around(scoring, "build_scorer")
def _build_scorer(original: Method, choice: Any, dictionary: Any) -> Any:
    """A scorer gets only the task's dictionary, so prepared tasks note their language on that."""
    if (lang := getattr(dictionary, "prepared_lang", None)) is None:
        return original(choice, dictionary)
    name = getattr(choice, "_name", choice)
    if name == "bleu":
        scorer: Any = _DefaultScorer(ScorerConfig(scoring_lang=lang, scoring_options=_TOKENIZE))
    else:
        scorer = original(choice, dictionary)
    cfg = scorer.cfg
    if name == "sacrebleu" and cfg.sacrebleu_tokenizer == "13a" and not cfg.sacrebleu_char_level:
        scorer = _SacrebleuScorer(cfg, lang)
    if add := getattr(scorer, "add_string", None):
        scorer.add_string = lambda ref, pred: add(from_one_line(ref), from_one_line(pred))
    return scorer


for _name in BUILT_IN:
    # fairseq wants a class of its own, with a name of its own, for each scorer.
    _scorer = type(f"RewardScorer_{_name}", (RewardScorer,), {"metric": _name})
    register_scorer(f"dorb_{_name}", dataclass=ScorerConfig)(_scorer)
