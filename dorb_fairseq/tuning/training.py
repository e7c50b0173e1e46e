"""The calls of `fairseq-train`, from the first probe to the last run."""

import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from fairseq.dataclass.utils import eval_str_list

from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.errors import DorbError
from dorb_fairseq.outcome import RUNS_FOLDER
from dorb_fairseq.records import PROGRESS_FILE, read_progress
from dorb_fairseq.training.config import TrainingConfig
from dorb_fairseq.tuning.budget import Costs
from dorb_fairseq.tuning.data import Data
from dorb_fairseq.tuning.job import Job
from dorb_fairseq.tuning.machine import Machine
from dorb_fairseq.tuning.settings import Flags, from_values, to_words
from dorb_fairseq.tuning.start import Start
from dorb_fairseq.tuning.workshop import Workshop
from dorb_fairseq.verdict import Verdict

_NEVER = 1_000_000  # epochs. A run judges and saves by its own clock, whatever an epoch's length.
_SHARED = {
    "user_dir": "dorb_fairseq",
    "optimizer": "adam",
    "clip_norm": 1,
    "num_workers": 0,
    "no_epoch_checkpoints": True,
    "save_interval": _NEVER,
    "validate_interval": _NEVER,
    "max_valid_steps": 1,  # fairseq's own validation chooses nothing here
    "log_format": "simple",
}
# The user's flags that are about rewards and samples, and so not for cross-entropy.
_OF_RL = {"criterion", "lr", *(x.name for x in fields(TrainingConfig))} - {
    *("reward_lang", "bandit_valid_size", "best_valid_size", "sampler", "rollout_max_tokens")
}
_KL_WITHOUT_REFERENCES = 0.01
_LORA_RANK = 16
_PROBE_UPDATES, _PROBE_INPUTS, _PROBE_HOURS = 6, 48, 0.1
_ROUND_INPUTS_A_BATCH = 6  # its validation is then about a tenth of a round, without floors
_SAVING_SECONDS_A_WEIGHT = 1e-7
_OUT_OF_MEMORY = re.compile(r"Error: .*(out of|can't allocate) memory|lack of memory")
_TOO_FEW_INPUTS = "applies to none of"
_SKIPPED_BATCH = "| fairseq.trainer | OOM: "
_DIVERGED = "the gradients are not finite"


@dataclass(frozen=True)
class Fit:
    """A way to train that fits the machine's memory, and what it costs."""

    batch_size: int
    has_lora: bool
    costs: Costs
    fewest_inputs: int  # that a validation needs for every reward to apply to one


class Training:
    def __init__(self, job: Job, start: Start, data: Data, beam: Beam, workshop: Workshop) -> None:
        self._job, self._start, self._data, self._workshop = job, start, data, workshop
        self.machine = Machine.find(job.training)
        own = {"rewards": job.rewards, "keep": job.keep, "seed": job.seed}
        decoding = {name: x for name, x in asdict(beam).items() if x != getattr(Beam, name)}
        self._flags = data.flags | start.model_flags | from_values(_SHARED | own | decoding)
        self._flags |= self.machine.flags
        self._sizes: Flags = {}
        self.fewest_inputs = 0

    @property
    def has_lora(self) -> bool:
        return (self._flags | self._sizes | self._job.training).get("lora_rank", ["0"]) != ["0"]

    @property
    def inputs_an_update(self) -> int:
        flags = self._sizes | self._job.training
        steps = eval_str_list(flags.get("update_freq", ["1"])[0], int)[0]  # the first epoch's
        return int(flags["batch_size"][0]) * steps * max(self.machine.gpus, 1)

    def folder(self, name: str) -> Path:
        return self._workshop.out / RUNS_FOLDER / name

    def probe(self) -> Fit:
        """A few updates, which also show any fault in the flags or the rewards."""
        start, machine, given = self._start, self.machine, self._job.training
        may_adapt = start.is_pretrained and "lora_rank" not in self._flags | given
        sizes = [int(x) for x in given.get("batch_size", [])] or machine.batches_to_probe
        ways = [(size, False) for size in sizes]
        if may_adapt:  # adapters come before the very smallest batches
            ways = ways[:2] if machine.fits_whole(start.weights) else []
            ways += [(size, True) for size in sizes]
        for size, has_lora in ways:
            if costs := self.try_size(size, has_lora):
                return Fit(size, has_lora, costs, self.fewest_inputs)
        raise DorbError(
            f"{start.name} does not fit this machine's memory, in batches of {sizes[-1]}"
        )

    def try_size(self, batch_size: int, has_lora: bool) -> Costs | None:
        """None if memory ran out. A reward that applies to few inputs raises `fewest_inputs`."""
        self.set_sizes(batch_size, has_lora, _PROBE_INPUTS)
        inputs = max(_PROBE_INPUTS, self.fewest_inputs)
        try:
            costs = self._probe(f"probe-{batch_size}{'-lora' * has_lora}", batch_size, inputs)
        except DorbError as error:
            if _TOO_FEW_INPUTS not in str(error) or self.fewest_inputs >= self._data.valid_inputs:
                raise
            self.fewest_inputs = min(4 * inputs, self._data.valid_inputs)
            self._workshop.say(f"A reward applies to few inputs: trying {self.fewest_inputs:,}.")
            return self.try_size(batch_size, has_lora)
        if not costs:
            self._workshop.say("That ran out of memory.")
        return costs

    def set_sizes(self, batch_size: int, has_lora: bool, judged: int) -> None:
        smallest = self.machine.batches_to_probe[0] // (4 if self.machine.gpus else 1)
        steps = 1 if "batch_size" in self._job.training else max(smallest // batch_size, 1)
        in_a_round = min(
            _ROUND_INPUTS_A_BATCH * batch_size * steps, TrainingConfig.bandit_valid_size
        )
        self._sizes = from_values(
            {
                "batch_size": batch_size,
                "update_freq": steps if steps > 1 else None,
                "lora_rank": _LORA_RANK if has_lora else None,
                "best_valid_size": max(judged, self.fewest_inputs),
                "bandit_valid_size": max(in_a_round, self.fewest_inputs),
            }
        )

    def on_rewards(self, rate: float) -> Flags:
        guard = {} if self._data.has_references else {"kl_weight": _KL_WITHOUT_REFERENCES}
        return from_values({"criterion": "dorb", "lr": f"{rate:g}"} | guard) | self._job.training

    def on_references(self, rate: float) -> Flags:
        """Cross-entropy, under our criterion so that the rewards choose its checkpoint too."""
        own = {"criterion": "dorb", "mle_weight": 1, "lr": f"{rate:g}", "bandit_round": 50}
        return from_values(own) | {x: y for x, y in self._job.training.items() if x not in _OF_RL}

    def run(self, name: str, seconds: float, flags: Flags) -> Verdict:
        """`seconds` run from the start's judging to the last update.

        A training that diverges has ended, with the best model that it had by then.
        """
        if not self._has_diverged(name):
            try:
                self._train(name, flags | from_values({"stop_time_hours": f"{seconds / 3600:.3g}"}))
            except DorbError as error:
                if _DIVERGED not in str(error):
                    raise
                self._workshop.decide(f"{name} diverged", bool, lambda: True)
        verdict = read_progress(self.folder(name) / PROGRESS_FILE).verdict
        assert verdict is not None
        finding = verdict.headline.partition(". ")[0]
        self._workshop.say(f"{'Training diverged. ' if self._has_diverged(name) else ''}{finding}.")
        return verdict

    def trial(self, name: str, seconds: float, flags: Flags) -> Verdict | None:
        """It saves no model. None if it diverged."""
        name, half = f"trial-{name}", -(-int(self._sizes["best_valid_size"][0]) // 2)
        judged = max(half, self.fewest_inputs or _PROBE_INPUTS)
        quiet = {"no_save": True, "best_valid_size": judged, "validate_after_updates": _NEVER}
        verdict = self.run(name, seconds, flags | from_values(quiet))
        return None if self._has_diverged(name) else verdict

    def _has_diverged(self, name: str) -> bool:
        return self._workshop.decided(f"{name} diverged", False)

    def _probe(self, name: str, batch_size: int, judged: int) -> Costs | None:
        brief = {"max_update": _PROBE_UPDATES, "stop_time_hours": _PROBE_HOURS, "no_save": True}
        brief["best_valid_size"] = judged
        flags = self.on_rewards(self._start.rate) | from_values(brief)
        try:
            seconds = self._train(name, flags)
        except DorbError as error:
            if not _OUT_OF_MEMORY.search(str(error)):
                raise
            return None
        if _SKIPPED_BATCH in self._workshop.log(name):
            return None
        progress = read_progress(self.folder(name) / PROGRESS_FILE)
        assert progress.verdict is not None
        spent = dict(progress.seconds)
        outputs = len(progress.verdict.candidates) * progress.verdict.inputs
        launch, judging = seconds - sum(spent.values()), spent.pop("selection") / outputs
        training = sum(spent.values()) / (progress.update * batch_size)
        return Costs(launch, training, judging, self._start.weights * _SAVING_SECONDS_A_WEIGHT)

    def _train(self, name: str, flags: Flags) -> float:
        flags = self._flags | self._sizes | flags | from_values({"save_dir": self.folder(name)})
        command = ["fairseq-train", str(self._data.folder), *to_words(flags)]
        return self._workshop.run(name, command, resumes="no_save" not in flags).seconds
