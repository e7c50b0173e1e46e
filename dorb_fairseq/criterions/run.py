"""The life of a training run: its start, its rounds, and what it needs in order to resume."""

import json
import logging
import random
import re
from pathlib import Path
from typing import Any

import torch

from dorb_fairseq.criterions import meters, ranks
from dorb_fairseq.criterions.config import ScstConfig
from dorb_fairseq.criterions.progress import Progress
from dorb_fairseq.criterions.round_validation import RoundValidation
from dorb_fairseq.criterions.run_log import RunLog
from dorb_fairseq.criterions.update import Update
from dorb_fairseq.decoding.probes import check_states
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.checks import check_spaces
from dorb_fairseq.flags import flag_name
from dorb_fairseq.rewards.spec import split_list
from dorb_fairseq.schedules.curriculum import Curriculum

logger = logging.getLogger(__name__)

STATE_VERSION = 1
_LENGTH_ALARM = 0.7  # warn when outputs shrink to this share of their starting length
_DASHBOARDS = ("tensorboard_logdir", "wandb_project", "aim_repo", "azureml_logging")

# The saved rounds mean something else under other values of these.
_FIXED_FOR_A_RUN = (
    "rewards", "reward_lang", "reward_schedule", "reward_weights", "bandit_metrics", "bandit_gamma",
    "bandit_round", "controller_round", "bandit_history", "bandit_valid_size", "bandit_feedback",
)  # fmt: skip
_RUNNING_OPTIONS = re.compile(r":(batch_size|cache_size|timeout)=[^:,]*|:device=\w+(:\d+)?")


class Run:
    def __init__(self, trainer: Any, saved: dict[str, Any] | None) -> None:
        """Starts a run on a trainer whose weights are loaded, or resumes the `saved` one."""
        criterion = trainer.get_criterion()
        self._cfg: ScstConfig = criterion.cfg
        self._curriculum: Curriculum = criterion.curriculum
        self._update: Update = criterion.update
        self._validate = RoundValidation(trainer, self._cfg.bandit_valid_size)
        examples = criterion.reader.examples(self._validate.showcase)
        check_spaces(criterion.rewards.by_name.values(), examples, "--reward-lang")
        if self._cfg.advantage == "learned":
            check_states(trainer.get_model(), self._validate.showcase["net_input"])
        self._has_dashboard = any(getattr(trainer.cfg.common, flag) for flag in _DASHBOARDS)
        self._has_warned = False
        self.updates: int = trainer.get_num_updates()
        self._first_seed = random.Random(trainer.cfg.common.seed).getrandbits(32)
        self._batches: int = saved["batches"] if saved else 0  # of all processes together

        if saved is None:
            scores, self._start_length = self._validate()
            self._curriculum.start(scores)
            self._agree_on_arm()
            logger.info("before training: %s", _describe(scores, self._start_length))
        else:
            self._check_resumable(saved)
            self._curriculum.load_state_dict(saved["curriculum"])
            self._update.load_state_dict(saved)
            self._start_length = saved["start_length"]
        self._update.freeze_start(trainer.get_model())

        self._progress = Progress(trainer, self._validate, saved and saved["progress"])
        folder = Path(trainer.cfg.checkpoint.save_dir)
        self._log = RunLog(folder, saved["log"] if saved else [], is_writer=ranks.rank() == 0)
        if ranks.rank() == 0:
            self._progress.log_example()
            self._progress.write(self.updates)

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
        if self._has_dashboard and self._log.lines:
            line = json.loads(self._log.lines[-1])
            meters.log_round(line, self._update.stopwatch.seconds, self._validation_share())

    def state_dict(self) -> dict[str, Any]:
        """Plain values and tensors only, which `torch.load` accepts without trusting the file."""
        return {
            "format_version": STATE_VERSION,
            "settings": self._settings(),
            "curriculum": self._curriculum.state_dict(),
            **self._update.state_dict(),
            "progress": self._progress.state_dict(),
            "start_length": self._start_length,
            "batches": self._batches,
            "log": list(self._log.lines),
        }

    def _finish_round(self) -> None:
        with self._update.stopwatch("validation"):
            scores, length = self._validate()
        entry = self._curriculum.finish_round(self.updates, scores)
        self._agree_on_arm()
        self._log.append({**entry, "length": length, "start_length": self._start_length})
        if ranks.rank() == 0:
            with self._update.stopwatch("validation"):  # it decodes too
                self._progress.write(self.updates)
        logger.info(
            "update %d, on %s: %s | validation %.1f%% of the time",
            self.updates,
            entry["arm"] or "all rewards",
            _describe(scores, length),
            100 * self._validation_share(),
        )
        if length < _LENGTH_ALARM * self._start_length and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "outputs have shrunk from %.1f tokens to %.1f; lower --lr or raise --mle-weight",
                self._start_length,
                length,
            )

    def _validation_share(self) -> float:
        seconds = self._update.stopwatch.seconds
        return seconds["validation"] / sum(seconds.values())

    def _agree_on_arm(self) -> None:
        self._curriculum.arm = ranks.gather(self._curriculum.arm)[0]

    def _settings(self) -> dict[str, str]:
        def normalise(value: Any) -> str:
            # A user's file may have moved, and a reward may run on other hardware.
            items = split_list(_RUNNING_OPTIONS.sub("", str(value)))
            return ",".join(re.sub(r"^.*[/\\](?=[^/\\]+\.py:)", "", item) for item in items)

        return {name: normalise(getattr(self._cfg, name)) for name in _FIXED_FOR_A_RUN}

    def _check_resumable(self, saved: dict[str, Any]) -> None:
        if saved["format_version"] > STATE_VERSION:
            raise DorbError("the checkpoint is from a newer dorb_fairseq; upgrade to resume it")
        for name, value in self._settings().items():
            if (before := saved["settings"][name]) != value:
                raise DorbError(
                    f"cannot resume with {flag_name(name)} {value}: the checkpoint was trained "
                    f"with {before}. To start a new run from its weights, use "
                    "--finetune-from-model and another --save-dir"
                )


def _describe(scores: dict[str, float], length: float) -> str:
    return " | ".join([*(f"{name} {x:.4f}" for name, x in scores.items()), f"length {length:.1f}"])
