"""The steps of `dorb tune`, in order. Each is a stage, so a second call skips what is done."""

import gc
import shlex
import time
from dataclasses import asdict, replace
from pathlib import Path

import torch

from dorb_fairseq import outcome
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.changes import group_scores, list_changes
from dorb_fairseq.files import read_lines
from dorb_fairseq.outcome import Outcome
from dorb_fairseq.report.tuning import write_tuning_report
from dorb_fairseq.text.lines import from_one_line
from dorb_fairseq.tuning import trials
from dorb_fairseq.tuning.budget import Plan, Work, make_plan
from dorb_fairseq.tuning.data import open_data
from dorb_fairseq.tuning.evidence import Aims, is_improved
from dorb_fairseq.tuning.handing_back import card, without_training_state
from dorb_fairseq.tuning.job import Job
from dorb_fairseq.tuning.settings import Flags, from_values, to_words
from dorb_fairseq.tuning.start import read_start
from dorb_fairseq.tuning.training import Fit, Training
from dorb_fairseq.tuning.workshop import Workshop, require_own_folder
from dorb_fairseq.verdict import Verdict

_CROSS_ENTROPY_SHARE = 0.5  # of the time for training, if it runs
_CROSS_ENTROPY_RATE, _LORA_RATE = 3, 5  # times the first guess
_LARGEST_BATCH = 64
_USUAL_RATE_TRIALS = 2
_SHORTEST = 1.0  # seconds of a training, should the others have run late


def tune(job: Job, began: float) -> tuple[Outcome, Path]:
    """Returns the verdict, and where the model is. `began` is by `time.monotonic`."""
    require_own_folder(job.out, job.given)  # before the model takes its time to load
    tuner = _Tuner(job, began)
    with tuner.workshop.showing_the_time():
        return tuner.run()


def _free_memory() -> None:
    """A learned reward would hold memory that training needs."""
    gc.collect()
    torch.cuda.empty_cache()


class _Tuner:
    def __init__(self, job: Job, began: float) -> None:
        self._job, self._start = job, read_start(job.model)
        self._loading = time.monotonic() - began
        self.workshop = Workshop(job.out, job.given, 60 * job.minutes, began)
        self._data = data = open_data(job, self._start, self.workshop)
        if job.has_control and not data.has_references:
            raise DorbError("--control trains on references, and the data has none: leave it out")
        self._decoding_seconds = self._scoring_seconds = 0.0  # of one model's test outputs
        self._beam = replace(self._start.beam, **job.decoding)
        self._training = Training(job, self._start, data, self._beam, self.workshop)
        aims = self._load_aims()
        aims.check(data.test)
        self._signs, self._kept = aims.signs, aims.kept
        del aims
        _free_memory()

    def run(self) -> tuple[Outcome, Path]:
        fit, plan = self.workshop.decide("plan", tuple[Fit, Plan], self._plan)
        self._training.fewest_inputs = fit.fewest_inputs
        self._training.set_sizes(plan.batch_size, fit.has_lora, plan.judged)
        outputs = {"start": self._decode("start", self._start.name)}
        self._try_scoring(outputs)
        guess = self._start.rate * (_LORA_RATE if self._training.has_lora else 1)

        on_references, taught = self._learn_references(plan, _CROSS_ENTROPY_RATE * guess)
        origin: Flags = {}
        if taught:
            origin = from_values({"finetune_from_model": self._best("cross_entropy")})
            outputs["cross_entropy"] = self._decode("cross_entropy", self._best("cross_entropy"))
        flags = self._training.on_rewards(self._find_rate(plan, guess, origin)) | origin
        flags |= self._floors_after(taught) if taught else {}
        taught_for = self.workshop.decided("cross_entropy", 0.0) if taught else 0
        reserved = taught_for if self._job.has_control else 0  # which gets that time too
        seconds = self.workshop.decide("rewards", float, lambda: self._rest(plan, reserved))
        trained = self._training.run("rewards", seconds, flags)
        for remark in trained.remarks:
            self.workshop.say(remark)
        if self._job.has_control:
            self._training.run("control", taught_for + seconds, on_references)
            outputs["control"] = self._decode("control", self._best("control"))

        if trained.is_start_kept:
            tuned = outputs["cross_entropy" if taught else "start"]
        else:
            tuned = self._decode("tuned", self._best("rewards"))
        outputs = {"start": outputs.pop("start"), "tuned": tuned, **outputs}
        result = self._judge(outputs, is_start_kept=trained.is_start_kept and not taught)
        model = self._hand_back(result)
        self.workshop.say(f"report: dorb report {shlex.quote(str(self._job.out))}")
        write_tuning_report(self._job.out, self._job.out / "report.html")
        return result, model

    def _plan(self) -> tuple[Fit, Plan]:
        job, data, machine = self._job, self._data, self._training.machine
        fit = self._training.probe()
        chosen = [int(x) or data.valid_inputs for x in job.training.get("best_valid_size", [])]
        work = Work(
            data.valid_inputs,
            len(data.test),
            # The start's, the tuned model's, the control's, and perhaps one after cross-entropy.
            test_decodings=2 + job.has_control + data.has_references,
            has_floors=bool(job.keep),
            has_control=job.has_control,
            loading=self._loading,
            judged=chosen[0] if chosen else None,
            fewest_judged=fit.fewest_inputs,
        )
        may_grow = not machine.gpus and fit.batch_size == machine.batches_to_probe[0]
        may_grow &= "batch_size" not in job.training
        largest = _LARGEST_BATCH if may_grow else fit.batch_size
        while True:
            sizes = fit.batch_size, largest
            plan = make_plan(self.workshop.seconds, self.workshop.spent, fit.costs, work, sizes)
            size = plan.batch_size
            if size == fit.batch_size or self._training.try_size(size, fit.has_lora):
                return fit, plan
            largest = size // 2

    def _learn_references(self, plan: Plan, rate: float) -> tuple[Flags, Verdict | None]:
        """Cross-entropy's flags, and its verdict if a trial and then training raised a goal."""
        if not self._data.has_references:
            return {}, None
        flags = self._training.on_references(rate)
        tried = self._training.trial("cross_entropy", plan.trial, flags)
        # A floor that the start misses is left to the rewards. Till then its score must not fall.
        floors = []
        for name, kept in self._kept.items():
            is_met = tried and tried.floors[name].room(tried.start.scores[name]) >= 0
            floors.append(f"{kept.spec}:floor={kept.floor if is_met else 'start'}")
        flags |= from_values({"keep": floors})
        if not (tried and trials.has_clear_gain(tried, self._signs)):
            self.workshop.say("Cross-entropy brings no clear gain, so it is left out.")
            return flags, None

        def share() -> float:
            later = plan.ending + self._decoding_seconds
            if plan.has_rate_trials:
                later += _USUAL_RATE_TRIALS * (plan.trial + plan.ending / 2)
            return _CROSS_ENTROPY_SHARE * self._rest(plan, later)

        seconds = self.workshop.decide("cross_entropy", float, share)
        verdict = self._training.run("cross_entropy", seconds, flags)
        return flags, None if verdict.is_start_kept else verdict

    def _floors_after(self, taught: Verdict) -> Flags:
        floors = []
        for name, kept in self._kept.items():
            scores = taught.start.scores[name], taught.compared.scores[name]
            floors.append(f"{kept.spec}:floor={kept.after(*scores, taught.floors[name])!r}")
        return from_values({"keep": floors})

    def _find_rate(self, plan: Plan, guess: float, origin: Flags) -> float:
        if "lr" in self._job.training:
            return guess
        guess = trials.rate_for_batch(guess, self._training.inputs_an_update)
        if not plan.has_rate_trials:
            self.workshop.say(f"There is no time for trials, so the rate is a guess: {guess:g}.")
            return guess

        def try_rate(rate: float) -> Verdict | None:
            flags = self._training.on_rewards(rate) | origin
            return self._training.trial(f"{rate:g}", plan.trial, flags)

        rate = trials.find_rate(guess, self._signs, try_rate)
        self.workshop.say(f"The trials chose a rate of {rate:g}.")
        return rate

    def _rest(self, plan: Plan, reserved: float) -> float:
        """The seconds that are left for the rewards, and as many for a control."""
        runs = 1 + self._job.has_control
        left = self.workshop.seconds - self.workshop.spent - reserved
        left -= runs * (plan.ending + self._decoding_seconds) + plan.closing
        left -= (runs + 1 + self._data.has_references) * self._scoring_seconds
        return max(left / runs, _SHORTEST)

    def _try_scoring(self, outputs: dict[str, list[str]]) -> None:
        """What would fail the verdict then fails before any training."""
        aims, began = self._load_aims(), time.monotonic()
        aims.measure(outputs, self._data.test)
        self._scoring_seconds = time.monotonic() - began
        del aims
        _free_memory()

    def _decode(self, name: str, model: str | Path) -> list[str]:
        inputs = {"data": self._data.folder, "split": "test", "lang": self._job.lang}
        flags = {"model": model, **inputs, **self._decoding(), "cpu": "cpu" in self._job.training}
        printed = f"outputs/{name}.txt"
        command = ["dorb", "generate", *to_words(from_values(flags))]
        self._decoding_seconds = self.workshop.run(f"{name}.test", command, printed).seconds
        return list(map(from_one_line, read_lines(self._job.out / printed)))

    def _judge(self, outputs: dict[str, list[str]], is_start_kept: bool) -> Outcome:
        aims, test, job = self._load_aims(), self._data.test, self._job
        measured = aims.measure(outputs, test)
        scores = {name: aims.score(x, list(outputs)) for name, x in measured.items()}
        result = Outcome(
            improved=is_improved(scores),
            is_start_kept=is_start_kept,
            metrics=scores,
            inputs=len(test),
            base_model=self._start.name,
            rewards=job.rewards,
            keep=job.keep,
            decoding=asdict(self._beam),
            groups=group_scores(test, measured),
        )
        changes = list_changes(test, outputs["start"], outputs["tuned"], measured)
        self.workshop.stages.save(outcome.OUTPUTS_FILE, outcome.to_lines(changes))
        self.workshop.stages.save(outcome.OUTCOME_FILE, outcome.to_json(result))
        return result

    def _hand_back(self, result: Outcome) -> Path:
        """In the form that the start had."""
        best, out = self._best("rewards"), self._job.out
        if self._start.is_checkpoint:
            self.workshop.stages.save("model.pt", without_training_state(best))
            return out / "model.pt"
        self.workshop.stages.save("card.md", card(result).encode())
        flags = {"out": out / "model", "card": out / "card.md", **self._decoding()}
        self.workshop.run("export", ["dorb", "export", str(best), *to_words(from_values(flags))])
        return out / "model"

    def _best(self, run: str) -> Path:
        return self._training.folder(run) / "checkpoint_best.pt"

    def _decoding(self) -> dict[str, float]:
        """As `dorb generate` and `dorb export` take it. A checkpoint holds the other two itself."""
        return {x: y for x, y in asdict(self._beam).items() if x not in ("unkpen", "max_len_a")}

    def _load_aims(self) -> Aims:
        return Aims(self._job.rewards, self._job.keep, self._data.lang)
