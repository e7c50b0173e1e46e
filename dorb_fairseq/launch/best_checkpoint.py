"""Keeps `checkpoint_best.pt` the best model of a run, the starting model included."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, utils

from dorb_fairseq.criterions import settings
from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.errors import DorbError
from dorb_fairseq.launch.averaged_files import model_in, put_average, trained_weights
from dorb_fairseq.launch.save_dir import checkpoint_path, read_checkpoint
from dorb_fairseq.training import processes
from dorb_fairseq.training.averaging import WeightAverage, between, snapshot, swapped
from dorb_fairseq.training.measured import Measured
from dorb_fairseq.training.rooms import Rooms
from dorb_fairseq.training.run import Run
from dorb_fairseq.training.selection import Selection, kept_in
from dorb_fairseq.training.validation import ValidationSubset
from dorb_fairseq.verdict import ModelId, Verdict, format_scores

logger = logging.getLogger(__name__)

Weights = dict[str, Any]

_LARGEST_SHARE = 1 / 5  # of a run's time, for the candidates between its start and its end
_TRAINING_PER_JUDGING = 6  # seconds of training for each second of judging: 4, plus a margin
_USUAL_STEP = 10  # candidates come at multiples of this many updates, or of a shorter round
_BISECTIONS = 3


class BestCheckpoint:
    """All processes call its methods together."""

    def __init__(
        self,
        trainer: Any,
        run: Run,
        validate: Callable[[], float],
        launched: float,
        saved_average: dict[str, Any] | None,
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
        self._basis += filter(None, (x.fingerprint for x in self._rewards.by_name.values()))
        # A metric of fairseq's own, such as `loss`, comes from its validation and not from ours.
        is_ours = self._metric == settings.BY_REWARDS or self._named_reward()
        self.logged_metric = None if is_ours else self._metric

        goals = run.curriculum.goals
        are_arms = set(goals) == set(self._rewards.arms)
        self._selection = Selection(self._rewards, goals, self._subset.examples())
        self._chosen_by, self._noun = self._metric, "reward" if are_arms else "goal"
        if not are_arms and self._metric == settings.BY_REWARDS:
            self._chosen_by = " and ".join(goals)
            self._basis.append(list(goals))  # a score stored without this went by the arms
        is_averaged = own.average_weights != "none"
        self._weights = trained_weights(trainer.get_model())
        self._average = WeightAverage(
            self._weights if is_averaged else {}, saved_average if is_averaged else None
        )
        self._run = run
        self._start_weights: Weights = {}  # held only under --keep
        self._is_saving_average = False
        self._raw_score: float | None = None  # of the update whose average is being saved
        self._newly_kept: int | None = None
        self._seconds = {"latest": 0.0, "along_the_way": 0.0}  # spent on judging

    @property
    def best_score(self) -> float:
        """As fairseq would hold it."""
        return self._sign * self._selection.best_score

    @property
    def is_mean_kept(self) -> bool:
        """The weights' running mean, or a weighted mean of the start and a later model."""
        return not self._selection.kept.is_as_trained

    def has_judged(self, update: int) -> bool:
        return ModelId(update) in self._selection.candidates or self.has_judged_average(update)

    def has_judged_average(self, update: int) -> bool:
        return ModelId(update, is_raw=False) in self._selection.candidates

    def follow_update(self) -> None:
        with self._stopwatch("selection"):
            self._average.advance_to(self._trainer.get_num_updates())

    def present(self) -> list[ModelId]:
        """The models that can be judged now: the average, if it is a new one, then the raw one."""
        updates, judged = self._trainer.get_num_updates(), self._selection.candidates
        average = ModelId(updates, is_raw=False)
        is_new = (
            self._average.samples > 1
            and not any(map(self.has_judged_average, range(self._average.update, updates)))
            and min(judged, default=average) <= average  # the first stays first, as the start
        )
        return [average, ModelId(updates)] if is_new else [ModelId(updates)]

    def unjudged(self) -> list[ModelId]:
        return [model for model in self.present() if model not in self._selection.candidates]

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
            found, kept = model_in(best), kept_in(state)
            is_later = found > kept or (found.update == kept.update and found.share < kept.share)
            if is_later and self.can_load(own):
                state = own  # the run was killed after it saved this one, but before the last
            if model_in(best) != kept_in(state):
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
        if updates and not start and any(floor.is_from_start for floor in self._rewards.floors):
            raise DorbError(
                "the floors of --keep need the start to be judged again, and its file is gone or "
                "has changed: put it back, or resume with the flags and data that the run had"
            )
        earlier = {ModelId(0): start} if updates and start else {}
        if updates and self._path and self._path.exists():
            earlier[model_in(read_checkpoint(self._path))] = self._path
        for model, source in earlier.items():
            with self._weights_of(source):
                self._judge(model)
        self.judge(self.unjudged())

        kept = earlier.get(self._selection.kept)
        if kept is None:
            self.save(place)
        elif kept is not self._path:
            with self._weights_of(kept):
                self.save(place)

    def set_floors(self, start: Path | Weights | None) -> None:
        """Once the start has been judged. Before the first update, the model itself is `start`."""
        measured, size = self._selection.measured_start, self._run.cfg.bandit_valid_size
        self._run.rooms = Rooms(self._rewards.floors, self._subset, measured, size)
        if not self._trainer.get_num_updates():
            self._start_weights = snapshot(self._weights)
        elif start:
            with self._weights_of(start):
                self._start_weights = snapshot(self._weights)
        else:
            logger.warning("the starting model is gone or has changed: no point near it is tried")

    def judge_last(self) -> tuple[bool, float | None]:
        """At the run's end. Whether any model was left to judge, and `judge`'s result."""
        count = len(self._selection.candidates)
        score = self.judge(self.unjudged())
        self._go_back_toward_start()
        return len(self._selection.candidates) > count, score

    def judge(self, models: list[ModelId], logged: float | None = None) -> float | None:
        """Judges some of the `present` models, and returns the raw one's score if it is among them.

        `logged` is that score where fairseq's validation has just found it.
        """
        self._newly_kept, score = None, None
        for model in models:
            if model.is_as_trained:
                score = self._judge(model, logged)
            else:
                self._judge_average(model)
        return score

    @property
    def has_just_kept(self) -> bool:
        return self._newly_kept == self._trainer.get_num_updates()

    def score_to_save(self, score: float | None) -> float | None:
        """The score that makes fairseq write the raw model as the best only if we keep it."""
        if self.has_just_kept and not self.is_mean_kept:
            return self.best_score
        return score if score is None else self._under_best(score)  # or a tie would go to it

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
            with self.saving_average(None) if self.is_mean_kept else nullcontext():
                state = utils.move_to_cpu(self._trainer.state_dict())
            state["extra_state"] |= {"train_iterator": place, "best": self.best_score}
            if self._selection.kept.update == 0:
                state["extra_state"]["dorb"].pop("average", None)
                state["optimizer_history"][-1]["num_updates"] = 0
                state.pop("last_optimizer_state", None)
            checkpoint_utils.torch_persistent_save(state, str(self._path))

    @contextmanager
    def saving_average(self, raw_score: float | None) -> Iterator[None]:
        """Meanwhile the trainer's state has the average as its model."""
        self._is_saving_average, self._raw_score = True, raw_score
        try:
            yield
        finally:
            self._is_saving_average = False

    def add_average(self, state: dict[str, Any]) -> None:
        """To the trainer's state. One that lacks the optimizer's cannot resume exactly anyway."""
        if self._average.samples and "last_optimizer_state" in state:
            state["extra_state"]["dorb"]["average"] = self._average.state_dict()
        if self._is_saving_average:
            kept = self._selection.kept
            put_average(state, kept, self._weights_in(kept), self._raw_score)

    def verdict(self, is_final: bool) -> Verdict:
        selection = self._selection
        return Verdict(
            candidates=[candidate for _, candidate in sorted(selection.candidates.items())],
            kept=selection.kept.update,
            is_average_kept=not selection.kept.is_raw,
            kept_share=selection.kept.part_way,
            floors=selection.levels,
            goals=list(self._run.curriculum.goals) if selection.levels else [],
            stuck=self._run.stuck,
            file=self._path.name if self._path else None,
            metric=self._chosen_by,
            split=self._split,
            inputs=self._subset.size,
            beam=self._beam.beam,
            intervals=selection.intervals,
            extremes=selection.extremes,
            advice=self._advice() if is_final and len(selection.candidates) > 1 else "",
            is_final=is_final,
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            **self._selection.state_dict(),
            "basis": self._basis,
            "seconds": dict(self._seconds),
        }

    def _go_back_toward_start(self) -> None:
        """Bisects for the furthest point that keeps the floors which the last model has broken.

        Going part of the way keeps much of a goal's gain, and returns most of a floor's loss.
        """
        selection, updates = self._selection, self._trainer.get_num_updates()
        last = [model for model in selection.candidates if model.update == updates]
        if not (self._start_weights and updates) or any(model.share < 1 for model in last):
            return

        def is_too_far(model: ModelId) -> bool:
            return bool(
                selection.broken(selection.candidates[model]) - selection.broken(selection.start)
            )

        # The average first, which has less noise. It is gone if the run resumed without it.
        ends = [x for x in sorted(last) if x.is_raw or self._average.samples > 1]
        if not (end := next(filter(is_too_far, ends), None)):
            return
        near, far = 0.0, 1.0
        for _ in range(_BISECTIONS):
            self._judge_average(point := end._replace(share=(near + far) / 2))
            near, far = (near, point.share) if is_too_far(point) else (point.share, far)

    def _weights_in(self, model: ModelId) -> Weights:
        """Of an average or a point that belongs to the present update."""
        end = self._weights if model.is_raw else self._average.mean
        return end if model.share == 1 else between(self._start_weights, end, model.share)

    def _judge_average(self, model: ModelId) -> None:
        with self._stopwatch("selection"), swapped(self._weights, self._weights_in(model)):
            self._judge(model)

    def _judge(self, model: ModelId, logged: float | None = None) -> float:
        before = self._stopwatch.seconds["selection"]
        with self._stopwatch("selection"):
            measured = self._subset.measure()
            if not self._selection.candidates:
                self._require_application(measured)
            score = self._score(measured) if logged is None else logged
        self._seconds["latest"] = self._stopwatch.seconds["selection"] - before
        if is_kept := self._selection.add(model, measured, self._sign * score):
            self._newly_kept = model.update
        candidate = self._selection.candidates[model]
        broken = " and ".join(sorted(self._selection.broken(candidate)))
        if broken and not is_kept:  # so that fairseq, which knows no floors, sees no improvement
            score = self._under_best(score)
        logger.info(
            "%s, with beam %d on %d inputs: %s%s%s",
            candidate.name if model.update else "update 0",
            self._beam.beam,
            self._subset.size,
            format_scores(candidate.scores, candidate.length),
            f" | breaks the floor of {broken}" if broken else "",
            " | the best so far" if is_kept else "",
        )
        return score

    def _under_best(self, score: float) -> float:
        if self._sign * score >= self._selection.best_score:
            return math.nextafter(self.best_score, -self._sign * math.inf)
        return score

    def _require_application(self, measured: Measured) -> None:
        inputs = f"the {self._subset.size:,} inputs that judge a model"
        for name, reward in self._rewards.by_name.items():
            advice = ". Raise --best-valid-size (0 for all)"
            reward.require_application(measured.statistics[name], inputs, advice)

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
                return f"{loss}No {self._noun}'s gain is more than chance on this many inputs."
            return f"{loss}These inputs also chose the model, so confirm its gain on test data."
        if not self.has_judged(0):
            return "The starting model's file is gone or has changed, so it was not judged."
        if selection.broken(selection.candidates[max(selection.candidates)]):
            return (
                "No model beat the start and kept every floor. In a new --save-dir, train for "
                f"longer, try --lr {rate / 3:.1g}, or leave more room, as in :floor=start-1."
            )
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
        finding = f"No {self._noun} fell by more than chance."
        if 0 < self._cfg.optimization.max_update <= self._trainer.get_num_updates():
            return f"{finding} Raise --max-update to go on, or try {higher}."
        return f"{finding} Try a longer run, or {higher}."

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
