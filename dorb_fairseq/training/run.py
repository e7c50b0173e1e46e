"""The life of a training run: its start, its rounds, and what it needs in order to resume."""

import logging
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from dorb_fairseq.decoding.adapter import ModelAdapter
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.checks import check_writing
from dorb_fairseq.records import LOG_FILE, PROGRESS_FILE, RoundRecord
from dorb_fairseq.schedules.base import Agreement
from dorb_fairseq.schedules.curriculum import Curriculum
from dorb_fairseq.text.normalise import is_composed
from dorb_fairseq.training import processes
from dorb_fairseq.training.agreement import measure_agreement
from dorb_fairseq.training.floors import Multipliers
from dorb_fairseq.training.measured import Measured
from dorb_fairseq.training.rooms import Room, Rooms
from dorb_fairseq.training.run_files import ProgressFile, RunLog
from dorb_fairseq.training.update import Update
from dorb_fairseq.training.validation import Validation, ValidationSubset
from dorb_fairseq.verdict import Stuck, Verdict, format_scores

logger = logging.getLogger(__name__)

STATE_VERSION = 2  # version 1 has no `best`, nor a `start` or `changes` in `progress`


class Run:
    def __init__(
        self,
        update: Update,
        curriculum: Curriculum,
        multipliers: Multipliers,
        validation: Validation,
        *,
        folder: Path,
        train_split: str,
        updates: int,
        settings: Mapping[str, Any],
        saved: dict[str, Any] | None,
    ) -> None:
        """Starts a run on a model whose weights are loaded, or resumes the `saved` one.

        `settings` are for the report. Nothing is written to the `folder` before `open_files`.
        """
        if saved and saved["format_version"] > STATE_VERSION:
            raise DorbError("the checkpoint is from a newer dorb_fairseq; upgrade to resume it")
        self._update, self.curriculum, self.validation = update, curriculum, validation
        self.cfg, self.updates, self.stopwatch = update.cfg, updates, update.stopwatch
        self._multipliers = multipliers
        self.rooms: Rooms | None = None  # under --keep, once the start has been judged
        self._rewards = list(validation.rewards.by_name.values())
        self._subset = subset = ValidationSubset(validation, update.cfg.bandit_valid_size)
        self._check_text(train_split)
        if saved:
            update.load_state_dict(saved)
        update.begin_run(ModelAdapter(validation.model), subset.showcase)
        self.latest_round: tuple[RoundRecord, dict[str, float]] | None = None  # and printed scores
        self._first_seed = random.Random(curriculum.schedule.settings.seed).getrandbits(32)
        self._batches: int = saved["batches"] if saved else 0  # of all processes together
        self._log = RunLog(folder / LOG_FILE, saved["log"] if saved else [])
        self.progress = ProgressFile(
            folder / PROGRESS_FILE,
            validation,
            subset.showcase,
            update,
            {**settings, "valid_size": subset.size},
            saved["progress"] if saved else {},
        )
        if processes.rank() == 0:
            self.progress.log_example()
        if saved:
            curriculum.load_state_dict(saved["curriculum"])
            self._start_length = saved["start_length"]
            if multipliers.values:
                multipliers.load_state_dict(saved["multipliers"])
        else:
            measured = self._measure()
            self._require_application(measured)
            self._start_length = measured.length
            curriculum.start(measured.scores(self._rewards), self._measure_agreement())
            self._agree_on_arm()
            shown = format_scores(measured.printed(self._rewards), measured.length)
            logger.info("before training: %s | greedy on %d inputs", shown, subset.size)

    def open_files(self, is_own_folder: bool) -> None:
        if processes.rank() == 0:
            self._log.open()
            if not is_own_folder:
                self.progress.set_earlier_aside()

    def record(self, verdict: Verdict | None) -> None:
        """Brings `progress.json` up to date."""
        self.progress.verdict = verdict
        if processes.rank() == 0:
            self.progress.write(self.updates)

    @property
    def stuck(self) -> dict[str, Stuck]:
        """By reward, the inputs on which it has taught nothing."""
        return {name: x for name, x in self._update.exploration.stuck.items() if x.sources}

    def next_generator(self) -> torch.Generator:
        """Seeded by the batch's number in the run, so no two batches share their randomness.

        fairseq seeds torch alike in every process, and seeds drawn from it would recur in a long
        run, since a generator keeps only 32 bits.
        """
        number = self._batches + processes.rank()
        self._batches += processes.count()
        return torch.Generator().manual_seed((self._first_seed + number) % 2**32)

    def advance_to(self, updates: int) -> None:
        """Called in all processes together, after each step of the optimizer."""
        self.updates = updates
        self._update.finish_update()
        if self.curriculum.schedule.ends_round(self.updates):
            self._finish_round()

    def state_dict(self) -> dict[str, Any]:
        """Plain values and tensors only, which `torch.load` accepts without trusting the file."""
        return {
            "format_version": STATE_VERSION,
            "curriculum": self.curriculum.state_dict(),
            **self._update.state_dict(),
            **({"multipliers": self._multipliers.state_dict()} if self._multipliers.values else {}),
            "progress": self.progress.state_dict(),
            "start_length": self._start_length,
            "batches": self._batches,
            "log": list(self._log.lines),
        }

    def _check_text(self, train_split: str) -> None:
        examples = self._subset.examples()
        # A language that only training has would otherwise fail, or be misread, midway.
        others = self.validation.sampler.codec.in_other_languages(train_split, examples)
        check_writing(self._rewards, [*examples, *others], "--reward-lang", can_rename=True)
        if not all(is_composed(text) for example in examples for text in example.references):
            logger.info(
                "some references are not in Unicode's form NFC: the scores of this run are those "
                "that `dorb score` gives once outputs and references are"
            )

    def _measure(self) -> Measured:
        measured = self._subset.measure()
        self._update.typical = measured.typical(self._rewards)
        return measured

    def _measure_rooms(self) -> dict[str, Room]:
        if not (self.rooms and self._update.reads_samples):
            return {}
        rooms, measured = self.rooms.in_round(len(self._log.lines))
        # The judged outputs may be too short for BLEU while greedy ones are not.
        self._update.typical |= measured.typical(x.reward for x in self.validation.rewards.floors)
        return rooms

    def _require_application(self, measured: Measured) -> None:
        inputs, advice = f"the {self._subset.size:,} validation inputs", ""
        if self._subset.size < len(self.validation.indices):
            inputs += " of a round"
            advice = ". If other validation inputs do, raise --bandit-valid-size (0 for all)"
        for reward in self._rewards:
            reward.require_application(measured.statistics[reward.name], inputs, advice)

    def _measure_agreement(self) -> Agreement | None:
        """Call it after `_measure`, on which the shaping of rewards depends."""
        if not (self.curriculum.wants_agreement and self._update.reads_samples):
            return None
        seed = f"agreement {self.updates} of {self._first_seed}"
        shaping = self._update.shaping()
        return measure_agreement(self.validation, shaping, self.cfg.sample_temperature, seed)

    def _finish_round(self) -> None:
        with self.stopwatch("validation"):
            measured = self._measure()
            rooms = self._measure_rooms()
            agreement = self._measure_agreement()
        scores = measured.scores(self._rewards)
        fields = self.curriculum.finish_round(self.updates, scores, agreement)
        fields |= {"length": measured.length, "start_length": self._start_length}
        record = RoundRecord(**fields, multipliers=dict(self._multipliers.values))
        self._multipliers.step({name: room.spreads for name, room in rooms.items()})
        self._agree_on_arm()
        self._log.append(record)
        with self.stopwatch("validation"):  # it decodes too
            self.record(self.progress.verdict)
        printed = measured.printed(self._rewards)
        self.latest_round = record, printed
        logger.info(
            "update %d, on %s%s: %s | validation %.1f%% of the time",
            self.updates,
            record.arm or self._describe_mix(record.probabilities),
            "".join(
                f", keeping {name} at {record.multipliers[name]:.2g} (room {room.printed:+.2g})"
                for name, room in rooms.items()
            ),
            format_scores(printed, measured.length),
            100 * self.stopwatch.share("validation"),
        )

    def _describe_mix(self, chances: Mapping[str, float]) -> str:
        if not self.curriculum.is_mixing:
            return "all rewards"
        return " + ".join(f"{chance:.2g} {name}" for name, chance in chances.items() if chance)

    def _agree_on_arm(self) -> None:
        self.curriculum.arm = processes.gather(self.curriculum.arm)[0]
