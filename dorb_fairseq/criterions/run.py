"""The life of a training run: its start, its rounds, and what it needs in order to resume."""

import logging
import random
from pathlib import Path
from typing import Any

import torch

from dorb_fairseq.criterions import meters, ranks
from dorb_fairseq.criterions.best_checkpoint import BestCheckpoint
from dorb_fairseq.criterions.config import ScstConfig
from dorb_fairseq.criterions.progress import Progress
from dorb_fairseq.criterions.run_log import RunLog
from dorb_fairseq.criterions.update import Update
from dorb_fairseq.criterions.validation import ValidationSubset
from dorb_fairseq.decoding.probes import check_states
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.checks import check_writing
from dorb_fairseq.records import LOG_FILE
from dorb_fairseq.rewards import Reward
from dorb_fairseq.schedules.curriculum import Curriculum
from dorb_fairseq.text.normalise import is_composed
from dorb_fairseq.verdict import Verdict, format_scores

logger = logging.getLogger(__name__)

STATE_VERSION = 2  # version 1 has no `best`, nor a `start` or `changes` in `progress`
_DASHBOARDS = ("tensorboard_logdir", "wandb_project", "aim_repo", "azureml_logging")


class Run:
    def __init__(self, trainer: Any, saved: dict[str, Any] | None) -> None:
        """Starts a run on a trainer whose weights are loaded, or resumes the `saved` one.

        It writes nothing before `open_files`.
        """
        if saved and saved["format_version"] > STATE_VERSION:
            raise DorbError("the checkpoint is from a newer dorb_fairseq; upgrade to resume it")
        criterion = trainer.get_criterion()
        self._cfg: ScstConfig = criterion.cfg
        self._curriculum: Curriculum = criterion.curriculum
        self._update: Update = criterion.update
        self._rewards: list[Reward] = list(criterion.rewards.by_name.values())
        self._subset = ValidationSubset(trainer, self._cfg.bandit_valid_size)
        examples = self._subset.examples()
        # A language that only training has would otherwise fail, or be misread, midway.
        others = criterion.codec.in_other_languages(trainer.cfg.dataset.train_subset, examples)
        check_writing(self._rewards, [*examples, *others], "--reward-lang", can_rename=True)
        if not all(is_composed(text) for example in examples for text in example.references):
            logger.info(
                "some references are not in Unicode's form NFC: the scores of this run are those "
                "that `dorb score` gives once outputs and references are"
            )
        if self._cfg.advantage == "learned":
            check_states(trainer.get_model(), self._subset.showcase["net_input"])
        self._has_dashboard = any(getattr(trainer.cfg.common, flag) for flag in _DASHBOARDS)
        self._latest_round: dict[str, Any] | None = None
        self.updates: int = trainer.get_num_updates()
        self.best: BestCheckpoint | None = None
        self._first_seed = random.Random(trainer.cfg.common.seed).getrandbits(32)
        self._batches: int = saved["batches"] if saved else 0  # of all processes together
        self.progress = Progress(trainer, self._subset, saved and saved["progress"])
        self._log = RunLog(saved["log"] if saved else [])
        self._folder = Path(trainer.cfg.checkpoint.save_dir)

        if ranks.rank() == 0:
            self.progress.log_example()
        if saved is None:
            measured = self._subset.measure()
            self._start_length = measured.length
            self._curriculum.start(measured.scores(self._rewards))
            self._agree_on_arm()
            shown = format_scores(measured.printed(self._rewards), measured.length)
            logger.info("before training: %s | greedy on %d inputs", shown, self._subset.size)
        else:
            self._curriculum.load_state_dict(saved["curriculum"])
            self._update.load_state_dict(saved)
            self._start_length = saved["start_length"]
        self._update.freeze_start(trainer.get_model())

    def open_files(self, is_own_folder: bool) -> None:
        if ranks.rank() == 0:
            self._log.open(self._folder / LOG_FILE)
            if not is_own_folder:
                self.progress.set_earlier_aside()

    def record(self, verdict: Verdict | None) -> None:
        """Brings `progress.json` up to date."""
        self.progress.verdict = verdict
        if ranks.rank() == 0:
            self.progress.write(self.updates)

    def next_generator(self) -> torch.Generator:
        """Seeded by the batch's number in the run, so no two batches share their randomness.

        The trainer seeds torch alike on every rank, and seeds drawn from it would recur in a long
        run, since a generator keeps only 32 bits.
        """
        number = self._batches + ranks.rank()
        self._batches += ranks.count()
        return torch.Generator().manual_seed((self._first_seed + number) % 2**32)

    def advance_to(self, updates: int) -> None:
        """Told after every training step. One that changed no weights changes nothing here."""
        if updates == self.updates:
            return
        self.updates = updates
        if self._cfg.advantage == "learned":
            self._update.explorer.baseline.learn()
        if self._curriculum.schedule.ends_round(updates):
            self._finish_round()
        if self._has_dashboard and self._latest_round:
            seconds = self._update.stopwatch.seconds
            meters.log_round(self._latest_round, seconds, self._validation_share())

    def state_dict(self) -> dict[str, Any]:
        """Plain values and tensors only, which `torch.load` accepts without trusting the file."""
        return {
            "format_version": STATE_VERSION,
            "best": self.best and self.best.state_dict(),
            "curriculum": self._curriculum.state_dict(),
            **self._update.state_dict(),
            "progress": self.progress.state_dict(),
            "start_length": self._start_length,
            "batches": self._batches,
            "log": list(self._log.lines),
        }

    def _finish_round(self) -> None:
        with self._update.stopwatch("validation"):
            measured = self._subset.measure()
        entry = self._curriculum.finish_round(self.updates, measured.scores(self._rewards))
        entry |= {"length": measured.length, "start_length": self._start_length}
        self._agree_on_arm()
        self._log.append(entry)
        if ranks.rank() == 0:
            with self._update.stopwatch("validation"):  # it decodes too
                self.progress.write(self.updates)
        printed = measured.printed(self._rewards)
        self._latest_round = entry | {"scores": printed}
        logger.info(
            "update %d, on %s: %s | validation %.1f%% of the time",
            self.updates,
            entry["arm"] or "all rewards",
            format_scores(printed, measured.length),
            100 * self._validation_share(),
        )

    def _validation_share(self) -> float:
        seconds = self._update.stopwatch.seconds
        return seconds["validation"] / sum(seconds.values())

    def _agree_on_arm(self) -> None:
        self._curriculum.arm = ranks.gather(self._curriculum.arm)[0]
