"""Keeps `checkpoint_best.pt` the best model of a run, the starting model included."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, utils

from dorb_fairseq.criterions import settings
from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.errors import DorbError
from dorb_fairseq.launch.save_dir import checkpoint_path, read_checkpoint, updates_of
from dorb_fairseq.training import processes
from dorb_fairseq.training.run import Run
from dorb_fairseq.training.selection import Selection
from dorb_fairseq.training.validation import Measured, ValidationSubset
from dorb_fairseq.verdict import Verdict, format_scores

logger = logging.getLogger(__name__)

Weights = dict[str, Any]

_LARGEST_SHARE = 1 / 5  # of a run's time, for the candidates between its start and its end
_TRAINING_PER_JUDGING = 6  # seconds of training for each second of judging: 4, plus a margin
_USUAL_STEP = 10  # candidates come at multiples of this many updates, or of a shorter round


class BestCheckpoint:
    """All processes call its methods together."""

    def __init__(
        self, trainer: Any, run: Run, validate: Callable[[], float], launched: float
    ) -> None:
        """`validate` runs fairseq's validation, and returns its --best-checkpoint-metric."""
        self._launched = launched  # by `time.monotonic`
        own, flags, validation = run.cfg, trainer.cfg.checkpoint, run.validation
        self._trainer, self._validate, self._cfg = trainer, validate, trainer.cfg
        self._rewards, self._split = validation.rewards, validation.split
        self._stopwatch = run.stopwatch
        beam = Beam(**{x.name: getattr(own, x.name) for x in fields(Beam)})
        self._beam = beam = replace(beam, unkpen=beam.unkpen or validation.sampler.codec.unkpen)
        self._subset = ValidationSubset(
            validation, own.best_valid_size, beam, own.rollout_max_tokens
        )
        self._path = None if flags.no_save else checkpoint_path(flags, "best")
        self._metric: str = flags.best_checkpoint_metric
        self._sign = 1 if flags.maximize_best_checkpoint_metric else -1
        chosen = settings.read(self._cfg)
        self._basis = [self._subset.fingerprint(), *map(chosen.get, settings.MEASURE)]
        # A metric of fairseq's own, such as `loss`, comes from its validation and not from ours.
        is_ours = self._metric == settings.BY_REWARDS or self._named_reward()
        self.logged_metric = None if is_ours else self._metric

        arms, weights = self._rewards.arms, run.curriculum.schedule.settings.weights
        self._selection = Selection(
            self._rewards, dict(zip(arms, weights or [1] * len(arms), strict=True))
        )
        self._newly_kept: int | None = None
        self._seconds = {"latest": 0.0, "along_the_way": 0.0}  # spent on judging

    @property
    def best_score(self) -> float:
        """As fairseq would hold it."""
        return self._sign * self._selection.best_score

    def has_judged(self, update: int) -> bool:
        return update in self._selection.candidates

    def can_load(self, state: dict[str, Any] | None) -> bool:
        """Scores from other inputs, another beam or another metric cannot be compared with ours."""
        return state is not None and state["basis"] == self._basis

    def resume(self, state: dict[str, Any] | None) -> bool:
        """Takes up a checkpoint's record, if the folder's best checkpoint agrees with it."""
        if state is None or not self.can_load(state):
            return False
        if self._path:
            if not self._path.exists():
                return False
            best = read_checkpoint(self._path)
            own = best["extra_state"].get("dorb", {}).get("best")
            if updates_of(best) > state["kept"] and self.can_load(own):
                state = own  # the run was killed after it saved this one, but before the last
            if updates_of(best) != state["kept"]:
                return False
        self._selection.load_state_dict(state)
        self._selection.forget_after(self._trainer.get_num_updates())
        self._seconds = dict(state["seconds"])
        return True

    def begin(self, start: Path | Weights | None, place: dict[str, Any]) -> None:
        """Judges the present model and saves the best. `place` is the data iterator's state.

        A run that resumes without comparable scores first judges its start and its best file.
        """
        updates = self._trainer.get_num_updates()
        earlier = {0: start} if updates and start else {}
        if updates and self._path and self._path.exists():
            earlier[updates_of(read_checkpoint(self._path))] = self._path
        for update, source in earlier.items():
            with self._weights_of(source):
                self._judge(update)
        if not self.has_judged(updates):
            self._judge(updates)

        kept = earlier.get(self._selection.kept)
        if kept is None:
            self.save(place)
        elif kept is not self._path:
            with self._weights_of(kept):
                self.save(place)

    def judge(self, logged: float | None = None) -> float:
        """Judges the present model, and returns its score. `logged` saves validating again."""
        return self._judge(self._trainer.get_num_updates(), logged)

    @property
    def has_just_kept(self) -> bool:
        return self._newly_kept == self._trainer.get_num_updates()

    def score_to_save(self, score: float | None) -> float | None:
        """The score that makes fairseq write the best checkpoint if, and only if, we keep it."""
        if self.has_just_kept:
            return self.best_score
        if score == self.best_score:  # fairseq would give a tie to the later model
            return math.nextafter(self.best_score, -self._sign * math.inf)
        return score

    def is_due(self) -> bool:
        step = min(_USUAL_STEP, self._cfg.criterion.bandit_round)
        return self._trainer.get_num_updates() % step == 0 and self.is_affordable()

    def is_affordable(self) -> bool:
        """Whether there is time for a candidate that the user has not asked for."""
        flags, updates = self._cfg.dataset, self._trainer.get_num_updates()
        last = self._cfg.optimization.max_update or math.inf
        # The user's own schedule rules, unless the run ends before it would ever validate.
        if (
            0 < flags.validate_interval_updates <= last
            or updates < flags.validate_after_updates < last
        ):
            return False
        seconds, cost = self._stopwatch.seconds, self._seconds["latest"]
        trained = sum(seconds.values()) - seconds["selection"]
        is_paid = trained >= _TRAINING_PER_JUDGING * (self._seconds["along_the_way"] + cost)
        # From half-way on, a short run may spend time that it has yet to earn on one candidate.
        if len(self._selection.candidates) == 1 and last <= 2 * updates:
            to_come = trained * (last / updates - 1) + 2 * cost  # this one and the end
            is_paid |= cost <= _LARGEST_SHARE * (time.monotonic() - self._launched + to_come)
        return processes.gather(is_paid)[0]

    @contextmanager
    def along_the_way(self) -> Iterator[None]:
        """Counts the time of a candidate, with its saving, against those that may follow."""
        before = self._stopwatch.seconds["selection"]
        with self._stopwatch("selection"):
            yield
        self._seconds["latest"] = self._stopwatch.seconds["selection"] - before
        self._seconds["along_the_way"] += self._seconds["latest"]

    def save(self, place: dict[str, Any]) -> None:
        """Writes the present weights as the kept model. fairseq can do so only within an epoch."""
        if self._path is None:
            return
        self._trainer.consolidate_optimizer()
        if processes.rank() == 0:
            state = utils.move_to_cpu(self._trainer.state_dict())
            state["extra_state"] |= {"train_iterator": place, "best": self.best_score}
            if self._selection.kept == 0:
                state["optimizer_history"][-1]["num_updates"] = 0
                state.pop("last_optimizer_state", None)
            checkpoint_utils.torch_persistent_save(state, str(self._path))

    def verdict(self, is_final: bool) -> Verdict:
        selection = self._selection
        return Verdict(
            candidates=[candidate for _, candidate in sorted(selection.candidates.items())],
            kept=selection.kept,
            file=self._path.name if self._path else None,
            metric=self._metric,
            split=self._split,
            inputs=self._subset.size,
            beam=self._beam.beam,
            intervals=selection.intervals,
            advice=self._advice() if is_final and len(selection.candidates) > 1 else "",
            is_final=is_final,
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            **self._selection.state_dict(),
            "basis": self._basis,
            "seconds": dict(self._seconds),
        }

    def _judge(self, update: int, logged: float | None = None) -> float:
        before = self._stopwatch.seconds["selection"]
        with self._stopwatch("selection"):
            measured = self._subset.measure()
            score = self._score(measured) if logged is None else logged
        self._seconds["latest"] = self._stopwatch.seconds["selection"] - before
        is_kept = self._selection.add(update, measured, self._sign * score)
        self._newly_kept = update if is_kept else None
        candidate = self._selection.candidates[update]
        logger.info(
            "update %d, with beam %d on %d inputs: %s%s",
            update,
            self._beam.beam,
            self._subset.size,
            format_scores(candidate.scores, candidate.length),
            " | the best so far" if is_kept else "",
        )
        return score

    def _score(self, measured: Measured) -> float:
        if self._metric == settings.BY_REWARDS:
            return self._selection.gain(measured)
        if self.logged_metric:
            return self._validate()
        scores = measured.scores(self._rewards.by_name.values())
        name = self._named_reward()
        return self._rewards.mean(scores, self._rewards.arms if name == "mean" else [name])

    def _named_reward(self) -> str:
        """The reward that --best-checkpoint-metric names, `mean`, or nothing."""
        name = self._metric.removeprefix("reward_")
        known = [*self._rewards.by_name, "mean"]
        if name != self._metric and name not in known:
            choices = ", ".join(f"reward_{name}" for name in known)
            raise DorbError(f"--best-checkpoint-metric {self._metric} is not one of {choices}")
        is_fairseqs = self._metric == "bleu" and getattr(self._cfg.task, "eval_bleu", False)
        return name if name in known and not is_fairseqs else ""

    def _advice(self) -> str:
        selection, rate = self._selection, self._cfg.optimization.lr[0]
        better, worse = (" and ".join(names) for names in selection.clear_changes())
        if not selection.is_start_kept:
            loss = f"The loss in {worse} is more than chance. " if worse else ""
            if not better:
                return f"{loss}No reward's gain is more than chance on this many inputs."
            return f"{loss}These inputs also chose the model, so confirm its gain on test data."
        if not self.has_judged(0):
            return "The starting model's file is gone or has changed, so it was not judged."
        if better and worse:
            return (
                f"Training bought {better} with {worse}. In a new --save-dir, raise --mle-weight "
                f"or --kl-weight, or try --lr {rate / 3:.1g}."
            )
        if worse or selection.has_fallen_far:
            lower = rate / (20 if selection.has_fallen_far else 4)
            return f"Training made the model worse. Try --lr {lower:.1g} in a new --save-dir."
        warmup = getattr(self._cfg.lr_scheduler, "warmup_updates", 0)
        if self._trainer.get_num_updates() < warmup and (reached := self._trainer.get_lr()) < rate:
            return (
                f"The run ended inside its warm-up, at a rate of {reached:.1g}. "
                "Leave out the --warmup flags, in a new --save-dir."
            )
        higher = f"--lr {3 * rate:.2g} in a new --save-dir"
        if 0 < self._cfg.optimization.max_update <= self._trainer.get_num_updates():
            return (
                f"No reward fell by more than chance. Raise --max-update to go on, or try {higher}."
            )
        return f"No reward fell by more than chance. Try a longer run, or {higher}."

    @contextmanager
    def _weights_of(self, source: Path | Weights) -> Iterator[None]:
        model = self._trainer.get_model()
        present = copy_weights(model)
        try:
            weights = read_checkpoint(source)["model"] if isinstance(source, Path) else source
            model.load_state_dict(weights, model_cfg=self._cfg.model)
            yield
        finally:
            model.load_state_dict(present, model_cfg=self._cfg.model)


def copy_weights(model: Any) -> Weights:
    return utils.apply_to_sample(lambda x: x.to("cpu", copy=True), model.state_dict())
