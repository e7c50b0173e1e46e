"""What `forking` can do to a process before it trains. Each takes the rank last."""

import itertools
import json
import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path

import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from dorb_fairseq.patching import around
from dorb_fairseq.rewards.base import Reward
from dorb_fairseq.rewards.function import FunctionReward
from dorb_fairseq.training.run import Run
from dorb_fairseq.training.run_files import ProgressFile, RunLog
from dorb_fairseq.training.validation import ValidationSubset

STAGES = {
    "load": (checkpoint_utils, "load_checkpoint"),
    "update": (FairseqTask, "train_step"),
    "round": (ValidationSubset, "measure"),
    "validation": (FairseqTask, "valid_step"),
    "checkpoint": (checkpoint_utils, "torch_persistent_save"),
    "copy": (PathManager, "copy"),
    "log": (RunLog, "append"),
    "progress": (ProgressFile, "write"),
}


def _at(stage, visit, act):
    """Has `act(proceed)` stand in for that visit to the stage, counting from 1."""
    visits = itertools.count(1)

    @around(*STAGES[stage])
    def hook(original, *args, **kwargs):
        if next(visits) != visit:
            return original(*args, **kwargs)
        return act(lambda: original(*args, **kwargs))


def _die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def kill_after_calls(stage, visit, calls, rank):
    """Counting function calls, not seconds, makes the moment the same on any machine."""
    made = itertools.count()

    def act(proceed):
        sys.setprofile(lambda *_: next(made) == calls and _die())
        return proceed()

    _at(stage, visit, act)


def send_signal(number, visit, victim, rank):
    """In the middle of an update, and to the data loader's workers too, as a job scheduler does."""

    def act(proceed):
        for worker in multiprocessing.active_children():
            os.kill(worker.pid, number)
        os.kill(os.getpid(), number)
        return proceed()

    if rank == victim:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        _at("update", visit, act)


def fill_disk(stage, visit, room, folder, rank):
    """No file can grow past `room` bytes, or the run log by more than that."""

    def act(proceed):
        start = (folder / "bandit.jsonl").stat().st_size if stage == "log" else 0
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (start + room, before[1]))
        try:
            return proceed()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    if rank == 0:
        _at(stage, visit, act)


def kill_in_write(stage, visit, room, folder, rank):
    signal.signal(signal.SIGXFSZ, _die)
    fill_disk(stage, visit, room, folder, rank)


def break_reward(stage, visit, victim, rank):
    def act(proceed):
        score = FunctionReward._score

        def divide_by_zero(reward, *args):
            reward._function = lambda *_: 1 / 0
            return score(reward, *args)

        FunctionReward._score = divide_by_zero
        return proceed()

    if rank == victim:
        _at(stage, visit, act)


def run_out_of_memory(visits, rank):
    def act(proceed):
        raise torch.OutOfMemoryError("CUDA out of memory")

    for visit in sorted(visits, reverse=True) if rank == 1 else ():  # so that each sees every visit
        _at("update", visit, act)


def use_java(folder, rank):
    """Each rank finds METEOR's `java` in a folder of its own."""
    from dorb_fairseq.rewards import meteor

    os.environ["PATH"] = f"{folder / str(rank)}{os.pathsep}{os.environ['PATH']}"
    meteor._find_jar = Path


def take_notes(folder, rank):
    """Writes what this rank trained on and scored, its seeds, and its weights' sum."""

    def note(kind, value):
        with (folder / f"{kind}{rank}.jsonl").open("a") as file:
            print(json.dumps(value), file=file)

    @around(Trainer, "train_step")
    def note_batches(step, trainer, samples):
        logged = step(trainer, samples)
        note("inputs", [index for batch in samples if batch for index in batch["id"].tolist()])
        used = (p for name, p in trainer.get_model().named_parameters() if name.endswith(".weight"))
        note("weights", sum(parameter.sum().item() for parameter in used))
        return logged

    @around(Run, "next_generator")
    def note_seed(make, run):
        generator = make(run)
        note("seeds", generator.initial_seed())
        return generator

    def note_scored(proceed):
        @around(Reward, "statistics")
        def count(statistics, reward, texts, examples):
            note("scored", len(texts))
            return statistics(reward, texts, examples)

        scores = proceed()
        Reward.statistics = Reward.statistics.__wrapped__
        return scores

    _at("round", 1, note_scored)
    os.environ.update(SEEN=str(folder))


def read_notes(folder, kind, rank):
    return [json.loads(line) for line in (folder / f"{kind}{rank}.jsonl").read_text().splitlines()]


def together(faults, rank):
    for fault in faults:
        fault(rank)
