"""`fairseq-generate --scoring dorb_NAME`, for every built-in reward."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from fairseq.data.data_utils import infer_language_pair
from fairseq.scoring import BaseScorer, register_scorer

from dorb_fairseq.evaluation.checks import check_outputs
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.manifest import MANIFEST_FILE, read_manifest
from dorb_fairseq.rewards.loading import BUILT_IN
from dorb_fairseq.tasks.config import ScorerConfig

if TYPE_CHECKING:
    from dorb_fairseq.evaluation.metrics import Measurement, Metrics

# fairseq hands a scorer one reference and no id, but row by row, right after decoding the batch.
_unscored_rows: deque[Example] = deque()


def announce_batch(examples: Iterable[Example]) -> None:
    """Tells the scorer whose outputs come next, so that it can use all their references."""
    _unscored_rows.clear()
    _unscored_rows.extend(examples)


def next_example(reference: str) -> Example:
    """That of the row being scored. A stock task announces none, and has only its `reference`."""
    return _unscored_rows.popleft() if _unscored_rows else Example("", [reference])


class RewardScorer(BaseScorer):
    metric: ClassVar[str]
    lang_flag = "--scoring-lang"

    def __init__(self, cfg: ScorerConfig) -> None:
        super().__init__(cfg)
        announce_batch([])
        self._examples: list[Example] = []
        self._lang = cfg.scoring_lang or _target_language(cfg)
        self._metrics = self._load_metrics()  # so that a bad setting stops the run before decoding

    def add_string(self, ref: str, pred: str) -> None:
        self._examples.append(next_example(ref))
        self.pred.append(pred)
        if len(self.pred) == 1:  # rather than after decoding everything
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
    """As the task finds it, which keeps the result to itself."""
    named, data = getattr(cfg, "target_lang", None), getattr(cfg, "data", None)
    if named or not (data and Path(data).is_dir()):
        return named
    if Path(data, MANIFEST_FILE).is_file():
        return read_manifest(Path(data)).target_lang
    return infer_language_pair(data)[1]


for _name in BUILT_IN:
    # fairseq wants a class of its own, with a name of its own, for each scorer.
    _scorer = type(f"RewardScorer_{_name}", (RewardScorer,), {"metric": _name})
    register_scorer(f"dorb_{_name}", dataclass=ScorerConfig)(_scorer)
