"""The steps of `dorb tune`, in order. Each is a stage, so a second call skips what is done."""

import gc
import shlex
from dataclasses import asdict, replace
from pathlib import Path

import torch

from dorb_fairseq import outcome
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
_BISECTIONS = 3  # models that are judged on the way back to the start
_SHORTEST = 1.0  # seconds of a training, should the others have run late


def tune(job: Job, began: float) -> tuple[Outcome, Path]:
    """Returns the verdict, and where the model is. `began` is by `time.monotonic`."""
    require_own_folder(job.out, job.given)  # before the model takes its time to load
    tuner = _Tuner(job, began)
    with tuner.workshop.showing_the_time():
        return tuner.run()


class _Tuner:
    def __init__(self, job: Job, began: float) -> None:
        self._job, self._start = job, read_start(job.model)
        self.workshop = Workshop(job.out, job.given, 60 * job.minutes, began)
        self._data = data = open_data(job, self._start, self.workshop)
        self._beam = replace(self._start.beam, **job.decoding)
        self._training = Training(job, self._start, data, self._beam, self.workshop)
        aims = self._load_aims()
        aims.check(data.test)
        self._signs, self._kept_specs = aims.signs, aims.kept_specs
        self._is_from_start = {name: floor.is_from_start for name, floor in aims.floors.items()}
        del aims  # a learned reward would hold memory that training needs
        gc.collect()
        torch.cuda.empty_cache()

    def run(self) -> tuple[Outcome, Path]:
        fit, plan = self.workshop.decide("plan", tuple[Fit, Plan], self._plan)
        self._training.set_sizes(plan.batch_size, fit.has_lora, plan.judged)
        outputs = {"start": self._decode("start", self._start.name)}
        guess = self._start.rate * (_LORA_RATE if self._training.has_lora else 1)

        taught = self._learn_references(plan, _CROSS_ENTROPY_RATE * guess)
        origin = self._go_on_from(taught) if taught else {}
        if taught:
            outputs["cross_entropy"] = self._decode("cross_entropy", self._best("cross_entropy"))
        flags = self._training.on_rewards(self._find_rate(plan, guess, origin))
        trained = self._training.run("rewards", self._time_for("rewards", plan), flags | origin)
        if self._job.has_control:
            flags = self._training.on_references(_CROSS_ENTROPY_RATE * guess)
            seconds = sum(
                self._time_for(x, plan) for x in ["cross_entropy"] * bool(taught) + ["rewards"]
            )
            self._training.run("control", seconds, flags)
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
        work = Work(
            data.valid_inputs,
            len(data.test),
            test_decodings=2 + job.has_control,
            last_judgings=2 + _BISECTIONS * bool(job.keep) // 2,  # about every other run needs them
            has_control=job.has_control,
        )
        # On a CPU the gradient's pass is split to fit, so a batch that was not probed is safe.
        may_grow = not machine.gpus and fit.batch_size == machine.batches_to_probe[0]
        may_grow &= "batch_size" not in job.training
        sizes = fit.batch_size, _LARGEST_BATCH if may_grow else fit.batch_size
        return fit, make_plan(self.workshop.seconds, self.workshop.spent, fit.costs, work, sizes)

    def _learn_references(self, plan: Plan, rate: float) -> Verdict | None:
        """Trains by cross-entropy, if a trial shows that it raises a goal. None if it did not."""
        if not self._data.has_references:
            return None
        flags = self._training.on_references(rate)
        tried = self._training.trial("cross_entropy", plan.trial, flags)
        if not trials.has_clear_gain(tried, self._signs):
            self.workshop.say(
                "Cross-entropy brings no clear gain, so the rewards get all the time."
            )
            return None
        verdict = self._training.run("cross_entropy", self._time_for("cross_entropy", plan), flags)
        return None if verdict.is_start_kept else verdict

    def _go_on_from(self, taught: Verdict) -> Flags:
        """A floor such as start-1 rises with what cross-entropy gained, and never falls."""
        floors = []
        for name, level in taught.floors.items():
            gain = level.room(taught.compared.scores[name]) - level.room(taught.start.scores[name])
            gain = max(gain, 0) * self._is_from_start[name] * (-1 if level.is_ceiling else 1)
            floors.append(f"{self._kept_specs[name]}:floor={level.value + gain!r}")
        return from_values({"finetune_from_model": self._best("cross_entropy"), "keep": floors})

    def _find_rate(self, plan: Plan, guess: float, origin: Flags) -> float:
        if "lr" in self._job.training or not plan.has_rate_trials:
            return guess

        def try_rate(rate: float) -> Verdict | None:
            flags = self._training.on_rewards(rate) | origin
            return self._training.trial(f"{rate:g}", plan.trial, flags)

        rate = trials.find_rate(guess, self._signs, try_rate)
        self.workshop.say(f"The trials chose a rate of {rate:g}.")
        return rate

    def _time_for(self, name: str, plan: Plan) -> float:
        """The seconds of a main run, from what is left when it is about to start."""

        def share_out() -> float:
            runs = 1 + self._job.has_control
            left = self.workshop.seconds - self.workshop.spent - plan.closing - runs * plan.ending
            if name == "cross_entropy":
                trial_runs = 2 * plan.has_rate_trials * (plan.trial + plan.ending / 2)
                left = _CROSS_ENTROPY_SHARE * (left - trial_runs - plan.ending)
            elif self._job.has_control:  # which gets the time of cross-entropy too
                left -= self.workshop.decided("cross_entropy", 0.0)
            return max(left / runs, _SHORTEST)

        return self.workshop.decide(name, float, share_out)

    def _decode(self, name: str, model: str | Path) -> list[str]:
        inputs = {
            "model": model,
            "data": self._data.folder,
            "split": "test",
            "lang": self._job.lang,
        }
        flags = {**inputs, **self._decoding(), "cpu": "cpu" in self._job.training}
        printed = f"outputs/{name}.txt"
        self.workshop.run(
            name + ".test", ["dorb", "generate", *to_words(from_values(flags))], printed
        )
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
