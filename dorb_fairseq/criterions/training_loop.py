"""Follows `fairseq-train` from its first line to its last: the folder, candidates and signals.

Only the choice of the best checkpoint is particular to our criteria.
"""

import logging
import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

from fairseq import checkpoint_utils, utils
from fairseq.trainer import Trainer
from msgspec.structs import replace
from omegaconf import OmegaConf
from torch import nn

from dorb_fairseq.criterions import alarm, ranks, save_dir, settings
from dorb_fairseq.criterions.best_checkpoint import BestCheckpoint, Weights, copy_weights
from dorb_fairseq.criterions.criterion import ours
from dorb_fairseq.criterions.run import Run
from dorb_fairseq.criterions.run_log import set_aside
from dorb_fairseq.criterions.signals import StopRequest
from dorb_fairseq.errors import DorbError
from dorb_fairseq.patching import Method, around, training_scripts, wrap
from dorb_fairseq.verdict import Verdict

logger = logging.getLogger(__name__)


class Launch:
    """One call of `fairseq-train`. A method that takes a function first stands in for that one."""

    def __init__(self, script: dict[str, Any], cfg: Any) -> None:
        """Before anything is built or written. `script` is the globals of `fairseq_cli.train`."""
        self._script, self.cfg, self._launched = script, cfg, time.monotonic()
        self.opening = ranks.decide_once(partial(save_dir.inspect, cfg))
        saved = self.opening.saved
        if settings.is_ours(cfg):
            settings.settle(cfg, saved)
        self._changed = settings.changed(cfg, saved or {})
        self._held, self._stop = ExitStack(), StopRequest()
        self._run: Run | None = None
        self._best: BestCheckpoint | None = None
        self._saved_update: int | None = None
        self._is_training = False
        _forget_fairseqs_best()  # that of an earlier run in this process

    def load_checkpoint(self, load: Method, flags: Any, trainer: Any, **options: Any) -> Any:
        self._trainer, criterion = trainer, ours(trainer)
        flags = OmegaConf.create({**OmegaConf.to_container(flags), **self.opening.load_flags})
        if has_other_basis := settings.has_other_basis(self.cfg, self._changed):
            flags.reset_meters = flags.reset_lr_scheduler = True  # they hold the best score
        with self._ending_on_error():
            held = partial(self._held.enter_context, save_dir.occupied(flags, self.opening))
            ranks.decide_once(held)
            pretrained = self._pretrained_start() if criterion else None
            loaded, self._batches = load(flags, trainer, **options)
            with alarm.on_error():
                if criterion:
                    self._begin(criterion, loaded, pretrained)
                elif has_other_basis and not self._is_over() and ranks.rank() == 0:
                    self._set_best_aside()
        if self._is_over():
            self._close()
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
            except Exception as error:  # fairseq's search for the NaN may fail in its turn
                if self._run and FloatingPointError in (type(error), type(error.__context__)):
                    self._end_diverged(self._run)
                raise
            if should_stop or self._is_out_of_epochs():
                self._finish()
        return losses, should_stop

    def lr_step(self, step: Method, *args: Any, **kwargs: Any) -> float:
        """The one end of a run that fairseq decides outside an epoch."""
        rate = step(*args, **kwargs)
        if self._is_training and rate <= self.cfg.optimization.stop_min_lr:
            with self._ending_on_error():
                self._finish()
        return rate

    def validate_and_save(self, proceed: Method, *args: Any) -> Any:
        """After every update."""
        losses, should_stop = proceed(*args)
        best, updates = self._best, self._trainer.get_num_updates()
        with alarm.on_error():
            if best and best.has_just_kept and self._saved_update != updates:
                self._save(best.best_score)  # fairseq has validated without saving
            if not should_stop and (number := self._stop.agreed_signal()):
                self._interrupt(number)
            if best and not (should_stop or best.has_judged(updates)) and best.is_due():
                with best.along_the_way():
                    self._save(best.judge())
        return losses, should_stop

    def validate(self, validate: Method, *args: Any) -> list[float | None]:
        """fairseq's validation. Its first result is our score, if this model is a candidate."""
        if not (best := self._best):
            return validate(*args)
        logged, *others = self._validate_by(best.logged_metric or "loss", validate, *args)
        if not self._is_candidate_wanted():
            return [None, *others]
        with alarm.on_error(), best.along_the_way():
            return [best.judge(logged if best.logged_metric else None), *others]

    def save_checkpoint(
        self, save: Method, flags: Any, trainer: Any, batches: Any, score: Any
    ) -> None:
        if self._best:
            score = self._best.score_to_save(score)
            checkpoint_utils.save_checkpoint.best = self._best.best_score
        save(flags, trainer, batches, score)
        self._saved_update = trainer.get_num_updates()
        if self._best and score is not None:
            self._record(is_final=False)

    def _pretrained_start(self) -> Weights | None:
        """A hub model has no starting checkpoint, but has its first weights until a run resumes."""
        model, opening = self._trainer.get_model(), self.opening
        is_judged = opening.updates and not self.cfg.dataset.disable_validation
        is_start = not opening.origin.start and "model.hf_model" not in self._changed
        is_pretrained = getattr(model, "is_pretrained", False)
        return copy_weights(model) if is_judged and is_start and is_pretrained else None

    def _set_best_aside(self) -> None:
        """Under fairseq's own criteria, the next validation replaces it whatever its score."""
        if (path := save_dir.checkpoint_path(self.cfg.checkpoint, "best")).exists():
            logger.info("%s was chosen by another measure, and is kept with a number added", path)
            set_aside(path)

    def _begin(
        self, criterion: Any, loaded: dict[str, Any] | None, pretrained: Weights | None
    ) -> None:
        trainer, opening = self._trainer, self.opening
        saved = (loaded or {}).get("dorb") if opening.saved else None
        if not opening.saved:  # or --stop-time-hours would count the starting model's training
            trainer._previous_training_time = 0
        run = criterion.start(trainer, saved, is_loaded=loaded is not None)
        run.progress.note_origin(opening.origin.start, self._changed)
        is_over, state = self._is_over(), saved and saved.get("best")
        best = None
        if not self.cfg.dataset.disable_validation:
            best = BestCheckpoint(trainer, self._logged_score, self._launched)
        if is_over:  # its record stays as it is, unless a kill came before the last verdict
            verdict = ranks.decide_once(partial(run.progress.final_verdict, run.updates))
            if verdict or not (best and best.can_load(state)):
                _tell(verdict)
                return

        self._run, self._best, run.best = run, best, best
        place = {"version": 2, "epoch": self._batches.epoch, "iterations_in_epoch": 0}
        place = loaded["train_iterator"] if loaded and saved else place
        if best and not best.resume(state):
            start = partial(save_dir.find_start, self.cfg.checkpoint, opening.origin)
            best.begin(ranks.decide_once(start) or pretrained, place)
            vars(self._script["should_stop_early"]).update(best=best.best_score, num_runs=0)
        run.open_files(opening.is_own_folder)
        self._record(is_final=False)
        if best and is_over:  # it was killed before its last model was judged
            if not best.has_judged(run.updates):
                best.judge()
                if best.has_just_kept:
                    best.save(place)
            self._finish()

    def _finish(self) -> None:
        with alarm.on_error():
            best = self._best
            if best and not best.has_judged(self._trainer.get_num_updates()):
                self._save(best.judge())
            _tell(self._record(is_final=True))
        self._close()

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
        ranks.gather(None)  # a launcher ends all the processes once one has exited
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

    def _is_candidate_wanted(self) -> bool:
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
            or bool(self._best and self._best.is_affordable())
        )

    def _logged_score(self) -> float:
        """--best-checkpoint-metric, where that is a value of fairseq's own validation."""
        cfg, trainer = self.cfg, self._trainer
        arguments = (
            cfg,
            trainer,
            trainer.task,
            self._batches,
            cfg.dataset.valid_subset.split(",")[:1],
        )
        metric = cfg.checkpoint.best_checkpoint_metric
        try:
            return self._script["validate"].__wrapped__(*arguments)[0]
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

    def _close(self) -> None:
        global _launch
        _launch = None
        self._held.close()

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._close()
            raise


def _forget_fairseqs_best() -> None:
    vars(checkpoint_utils.save_checkpoint).pop("best", None)


def _tell(verdict: Verdict | None) -> None:
    for line in verdict.lines() if verdict else ():
        logger.info("%s", line)


_launch: Launch | None = None


def _through_launch(name: str) -> Method:
    def hook(original: Method, *args: Any, **kwargs: Any) -> Any:
        if _launch is None:
            return original(*args, **kwargs)
        return getattr(_launch, name)(original, *args, **kwargs)

    return hook


def _open(script: dict[str, Any], add_defaults: Method, cfg: Any) -> None:
    """The script's first call with its whole config."""
    global _launch
    add_defaults(cfg)
    _launch = None
    _launch = Launch(script, cfg)


def _follow_script() -> None:
    for script in training_scripts():
        if not hasattr(script["add_defaults"], "__wrapped__"):
            script["add_defaults"] = wrap(script["add_defaults"], partial(_open, script))
            for name in ("train", "validate", "validate_and_save"):
                script[name] = wrap(script[name], _through_launch(name))


@around(utils, "import_user_module")
def _follow_script_imported_later(import_module: Method, flags: Any) -> None:
    import_module(flags)
    _follow_script()


@around(Trainer, "state_dict")
def _note_origin(state_dict: Method, trainer: Any) -> dict[str, Any]:
    state = state_dict(trainer)
    if _launch:
        state["extra_state"]["origin"] = asdict(_launch.opening.origin)
    return state


@around(Trainer, "load_checkpoint")
def _count_on_without_optimizer(load: Method, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """After --no-save-optimizer-state fairseq would start again, over the run's own checkpoints."""
    loaded = load(trainer, *args, **kwargs)
    if _launch and _launch.opening.updates > trainer.get_num_updates():
        logger.info("the checkpoint has no optimizer state, so the run goes on with a fresh one")
        trainer.set_num_updates(_launch.opening.updates)
    return loaded


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """fairseq lists every layer, and then every bias that a layer lacks: 600 lines for T5."""
    if logger.isEnabledFor(logging.DEBUG):
        return True
    if isinstance(record.msg, nn.Module):
        return not (_launch and settings.is_ours(_launch.cfg))
    return not str(record.msg).startswith("detected shared parameter")


for _name in ("fairseq_cli.train", "fairseq.trainer"):
    logging.getLogger(_name).addFilter(_is_worth_logging)
around(checkpoint_utils, "load_checkpoint")(_through_launch("load_checkpoint"))
around(checkpoint_utils, "save_checkpoint")(_through_launch("save_checkpoint"))
around(Trainer, "lr_step")(_through_launch("lr_step"))
_follow_script()
