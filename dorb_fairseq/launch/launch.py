"""Follows `fairseq-train` from its first line to its last: the folder, candidates and signals.

Only the choice of the best checkpoint is particular to our criteria.
"""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cache, partial
from typing import Any

from fairseq import checkpoint_utils
from msgspec.structs import replace
from omegaconf import OmegaConf

from dorb_fairseq.allocator import reusing_memory
from dorb_fairseq.criterions import config, settings
from dorb_fairseq.criterions.criterion import PolicyGradientCriterion, ours
from dorb_fairseq.decoding.adapter import PretrainedModel
from dorb_fairseq.errors import DorbError
from dorb_fairseq.launch import resuming, save_dir
from dorb_fairseq.launch.best_checkpoint import BestCheckpoint, Weights, copy_weights
from dorb_fairseq.launch.exits import StopRequest
from dorb_fairseq.patching import Method
from dorb_fairseq.products import fast_products
from dorb_fairseq.training import processes
from dorb_fairseq.training.run import Run
from dorb_fairseq.training.run_files import set_aside
from dorb_fairseq.verdict import Verdict

logger = logging.getLogger(__name__)

_ONLY_BEST_FILES = {
    "no_last_checkpoints": True,
    "no_epoch_checkpoints": True,
    "save_interval_updates": 0,
}


class Launch:
    """One call of `fairseq-train`. A method named after one of fairseq's functions wraps it."""

    def __init__(self, script: dict[str, Any], cfg: Any, on_close: Callable[[], None]) -> None:
        """Before anything is built or written. `script` is the globals of `fairseq_cli.train`."""
        self._script, self.cfg, self._launched = script, cfg, time.monotonic()
        self.plan = processes.decide_once(partial(save_dir.inspect, cfg))
        saved = self.plan.saved
        if config.is_ours(cfg):
            settings.settle(cfg, saved)
        self._changed = settings.changed(cfg, saved or {})
        self._held, self._stop = ExitStack(), StopRequest()
        self._held.callback(on_close)
        self._run: Run | None = None
        self._best: BestCheckpoint | None = None
        self._saved_update: int | None = None
        self._saved_score: float | None = None
        self._is_training = False
        self.is_resuming = False  # only while the trainer loads the checkpoint of such a run
        _forget_fairseqs_best()  # that of an earlier run in this process

    def load_checkpoint(self, load: Method, flags: Any, trainer: Any, **options: Any) -> Any:
        self._trainer, criterion = trainer, ours(trainer)
        flags = _with_values(flags, self.plan.load_flags)
        if has_other_measure := settings.has_other_measure(self.cfg, self._changed):
            flags.reset_meters = flags.reset_lr_scheduler = True  # they hold the best score
        with self._ending_on_error():
            held = partial(self._held.enter_context, save_dir.occupied(flags, self.plan))
            processes.decide_once(held)
            self._held.enter_context(fast_products(trainer.device))
            self._held.enter_context(reusing_memory(trainer.device))
            pretrained = self._pretrained_start() if criterion else None
            self.is_resuming = bool(self.plan.saved)
            loaded, self._batches = load(flags, trainer, **options)
            self.is_resuming = False
            with processes.stopping_all_on_error():
                if criterion:
                    self._begin(criterion, loaded, pretrained)
                elif has_other_measure and not self._is_over() and processes.rank() == 0:
                    self._set_best_aside()
        if self._is_over():
            self._held.close()
        return loaded, self._batches

    def train(self, train: Method, cfg: Any, trainer: Any, task: Any, batches: Any) -> Any:
        """One epoch."""
        self._batches = batches
        with self._ending_on_error():
            if not self._is_training:
                self._is_training = True
                self._held.enter_context(self._stop.listening())
            try:
                losses, should_stop = train(cfg, trainer, task, batches)
            except Exception as error:  # fairseq's NaN detector may raise an error of its own
                if self._run and FloatingPointError in (type(error), type(error.__context__)):
                    self._end_diverged(self._run)
                raise
            if should_stop or self._is_out_of_epochs():
                self._finish()
        return losses, should_stop

    def lr_step(self, step: Method, *args: Any, **kwargs: Any) -> float:
        """--stop-min-lr ends a run between two epochs, where `train` cannot see it."""
        rate = step(*args, **kwargs)
        if self._is_training and rate <= self.cfg.optimization.stop_min_lr:
            with self._ending_on_error():
                self._finish()
        return rate

    def validate_and_save(self, proceed: Method, *args: Any) -> Any:
        """After every update."""
        best, updates = self._best, self._trainer.get_num_updates()
        if best:
            best.follow_update()
        losses, should_stop = proceed(*args)
        with processes.stopping_all_on_error():
            if best and best.has_just_kept and self._saved_update != updates:
                self._save(losses[0])  # fairseq has validated without saving
            if not should_stop and (number := self._stop.agreed_signal()):
                self._interrupt(number)
            if best and not (should_stop or best.has_judged(updates)) and best.is_due():
                with best.along_the_way():
                    self._save(best.judge(best.present()[:1]))
        return losses, should_stop

    def validate(self, validate: Method, *args: Any) -> list[float | None]:
        """fairseq's validation. Its first result is our score, if the raw model is a candidate.

        An average's score would change the training, through --patience or the rate's schedule.
        """
        if not (best := self._best):
            return validate(*args)
        logged, *others = self._validate_by(best.logged_metric or "loss", validate, *args)
        is_needed = self._is_score_needed()
        if not (is_needed or best.is_affordable()):
            return [None, *others]
        models = best.present() if is_needed else best.present()[:1]
        with processes.stopping_all_on_error(), best.along_the_way():
            return [best.judge(models, logged if best.logged_metric else None), *others]

    def save_checkpoint(
        self, save: Method, flags: Any, trainer: Any, batches: Any, score: Any
    ) -> None:
        """fairseq writes one file and copies it to the rest, so an average needs its own call."""
        self._saved_score = score
        if best := self._best:
            score = best.score_to_save(score)
            checkpoint_utils.save_checkpoint.best = best.best_score
            # Before checkpoint_last.pt, whose record says that this file holds the average.
            if best.has_just_kept and best.is_mean_kept:
                with best.saving_average(score):
                    save(_with_values(flags, _ONLY_BEST_FILES), trainer, batches, best.best_score)
        save(flags, trainer, batches, score)
        self._saved_update = updates = trainer.get_num_updates()
        if best and (score is not None or best.has_judged_average(updates)):
            self._record(is_final=False)

    def state_dict(self, state_dict: Method, trainer: Any) -> dict[str, Any]:
        """What each checkpoint carries."""
        state = state_dict(trainer)
        state["extra_state"]["origin"] = asdict(self.plan.origin)
        if self._run:
            best = self._best and self._best.state_dict()
            state["extra_state"]["dorb"] = self._run.state_dict() | {"best": best}
        if self._best:
            self._best.add_average(state)
        return state

    def _pretrained_start(self) -> Weights | None:
        """A hub model's starting weights are in no file, so they are copied before resuming."""
        model, plan = self._trainer.get_model(), self.plan
        is_judged = plan.updates and not self.cfg.dataset.disable_validation
        is_start = not plan.origin.start and "model.hf_model" not in self._changed
        is_pretrained = isinstance(model, PretrainedModel)
        return copy_weights(model) if is_judged and is_start and is_pretrained else None

    def _set_best_aside(self) -> None:
        """Under fairseq's own criteria, the next validation replaces it whatever its score."""
        if (path := save_dir.checkpoint_path(self.cfg.checkpoint, "best")).exists():
            logger.info("%s was chosen by another measure, and is kept with a number added", path)
            set_aside(path)

    def _begin(
        self, criterion: PolicyGradientCriterion, loaded: Any, pretrained: Weights | None
    ) -> None:
        trainer, plan = self._trainer, self.plan
        saved = (loaded or {}).get("dorb") if plan.saved else None
        if not plan.saved:  # or --stop-time-hours would count the starting model's training
            trainer._previous_training_time = 0
        run = criterion.start(trainer, saved, is_loaded=loaded is not None)
        run.progress.note_origin(plan.origin.start, self._changed, run.updates)
        is_over, state = self._is_over(), saved and saved.get("best")
        best = None
        if not self.cfg.dataset.disable_validation:
            average = saved and saved.get("average")
            best = BestCheckpoint(trainer, run, self._logged_score, self._launched, average)
        if is_over:  # change nothing, unless the run was killed before its final verdict
            verdict = processes.decide_once(partial(run.progress.final_verdict, run.updates))
            if verdict or not (best and best.can_load(state)):
                _tell(verdict)
                return

        self._run, self._best = run, best
        place = {"version": 2, "epoch": self._batches.epoch, "iterations_in_epoch": 0}
        place = loaded["train_iterator"] if loaded and saved else place
        find = partial(save_dir.find_start, self.cfg.checkpoint, plan.origin)
        start = cache(lambda: processes.decide_once(find) or pretrained)  # it hashes the file
        if best and not best.resume(state):
            best.begin(start(), place)
            resuming.patience().update(best=best.best_score, num_runs=0)
        if best and run.cfg.keep:
            best.set_floors(start())
        run.open_files(plan.is_own_folder)
        self._record(is_final=False)
        if best and is_over:  # it was killed before its last model was judged
            best.judge_last()
            if best.has_just_kept:
                best.save(place)
            self._finish()

    def _finish(self) -> None:
        with processes.stopping_all_on_error():
            has_judged, score = self._best.judge_last() if self._best else (False, None)
            if score is None and self._saved_update == self._trainer.get_num_updates():
                score = self._saved_score  # `reduce_lr_on_plateau` reads it on resuming
            if has_judged:
                self._save(score)
            _tell(self._record(is_final=True))
        self._held.close()

    def _end_diverged(self, run: Run) -> None:
        rate = self.cfg.optimization.lr[0]
        advice = f"Try --lr {rate / 20:.1g} in a new --save-dir."
        if self._best:
            verdict = replace(
                self._best.verdict(is_final=True), advice="Training diverged. " + advice
            )
            run.record(verdict)
            _tell(verdict)
        raise DorbError(f"the gradients are not finite after update {run.updates}. {advice}")

    def _interrupt(self, signal_number: int) -> None:
        flags, updates = self.cfg.checkpoint, self._trainer.get_num_updates()
        if self._saved_update != updates or flags.no_last_checkpoints:
            flags.no_last_checkpoints = False
            self._save(None)
        self._record(is_final=False)
        processes.gather(None)  # wait for all, since a launcher kills them once one exits
        outcome = "Nothing is saved" if flags.no_save else "The same command goes on from there"
        logger.info("stopped at update %d, as asked. %s", updates, outcome)
        sys.exit(128 + signal_number)

    def _record(self, is_final: bool) -> Verdict | None:
        """Brings `progress.json` up to date. Only our criteria keep one."""
        verdict = self._best.verdict(is_final) if self._best else None
        if self._run:
            self._run.record(verdict)
        return verdict

    def _save(self, score: float | None) -> None:
        checkpoint_utils.save_checkpoint(self.cfg.checkpoint, self._trainer, self._batches, score)

    def _is_score_needed(self) -> bool:
        """A validation that ends a short epoch is passed over, unless something needs its score."""
        cfg, updates = self.cfg, self._trainer.get_num_updates()
        intervals = cfg.checkpoint.save_interval_updates, cfg.dataset.validate_interval_updates
        return (
            not self._batches.end_of_epoch()  # so the user asked for it, or the run ends
            or self._is_out_of_epochs()
            or 0 < cfg.optimization.max_update <= updates
            or cfg.checkpoint.best_checkpoint_metric != settings.BY_REWARDS
            or cfg.lr_scheduler._name == "reduce_lr_on_plateau"
            or max(cfg.checkpoint.patience, cfg.checkpoint.keep_best_checkpoints) > 0
            or any(updates % interval == 0 for interval in intervals if interval > 0)
        )

    def _logged_score(self) -> float:
        """--best-checkpoint-metric, where that is a value of fairseq's own validation."""
        cfg, trainer, validate = self.cfg, self._trainer, self._script["validate"].__wrapped__
        metric, splits = cfg.checkpoint.best_checkpoint_metric, cfg.dataset.valid_subset.split(",")
        try:
            return validate(cfg, trainer, trainer.task, self._batches, splits[:1])[0]
        except KeyError as error:
            if error.args != (metric,):
                raise
            raise DorbError(
                f"--best-checkpoint-metric {metric} is no reward, and validation logs no such value"
            ) from None

    def _validate_by(self, metric: str, validate: Method, *args: Any) -> list[float]:
        """fairseq looks its metric up among the logged values, and ours are not there."""
        flags = self.cfg.checkpoint
        chosen, flags.best_checkpoint_metric = flags.best_checkpoint_metric, metric
        if metric != chosen:  # or it would log our best score as the best loss
            _forget_fairseqs_best()
        try:
            return validate(*args)
        finally:
            flags.best_checkpoint_metric = chosen

    def _is_out_of_epochs(self) -> bool:
        return self._batches.next_epoch_idx > (self.cfg.optimization.max_epoch or math.inf)

    def _is_over(self) -> bool:
        """Whether fairseq, having loaded a checkpoint, will make no update."""
        return (
            self._is_out_of_epochs() or self._trainer.get_lr() <= self.cfg.optimization.stop_min_lr
        )

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._held.close()
            raise


def _with_values(flags: Any, changes: dict[str, Any]) -> Any:
    return OmegaConf.create({**OmegaConf.to_container(flags), **changes})


def _forget_fairseqs_best() -> None:
    vars(checkpoint_utils.save_checkpoint).pop("best", None)


def _tell(verdict: Verdict | None) -> None:
    for line in verdict.lines() if verdict else ():
        logger.info("%s", line)
