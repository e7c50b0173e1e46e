"""Writes `bandit.jsonl` and `progress.json`, whose fields `records.py` defines."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import Any

import torch

from dorb_fairseq import records
from dorb_fairseq.decoding.adapter import without_dropout
from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import write_whole, writing
from dorb_fairseq.training.update import Update
from dorb_fairseq.training.validation import Validation
from dorb_fairseq.verdict import Verdict

logger = logging.getLogger(__name__)

_CREDIT_ROWS = 3


class RunLog:
    """A line a round. Checkpoints carry the lines, so any folder's file can be put back."""

    def __init__(self, path: Path, lines: Sequence[str]) -> None:
        self._path, self.lines, self._is_open = path, list(lines), False

    def open(self) -> None:
        """Only the process that saves checkpoints keeps the file."""
        text = "".join(f"{line}\n" for line in self.lines).encode()
        found = self._path.read_bytes() if self._path.exists() else b""
        if found and not (text and found.startswith(text)):
            set_aside(self._path)  # another run's, and not just rounds past our checkpoint
        write_whole(self._path, text)
        self._is_open = True

    def append(self, record: records.RoundRecord) -> None:
        self.lines.append(records.to_json(record))
        if self._is_open:
            with writing(self._path), self._path.open("a", encoding="utf-8") as file:
                print(self.lines[-1], file=file)


class ProgressFile:
    """What `dorb report` shows beside the run log. Each round replaces it."""

    def __init__(
        self,
        path: Path,
        validation: Validation,
        showcase: Batch,
        update: Update,
        settings: dict[str, Any],
        saved: Mapping[str, Any],
    ) -> None:
        """The file shows the outputs for the `showcase`, before training and now."""
        self._path, self._showcase, self._update = path, showcase, update
        self._model, self._sampler = validation.model, validation.sampler
        self._examples = self._sampler.codec.examples(showcase)
        self._settings = settings | {"start": saved.get("start", settings["start"])}
        self._changes: list[str] = list(saved.get("changes", ()))
        self._before: list[str] = saved.get("before", [])  # a new run's first `write` fills it
        update.stopwatch.seconds.update(saved.get("seconds", {}))
        self.verdict: Verdict | None = None

    def note_origin(self, start: str | None, changed: Mapping[str, Any], updates: int) -> None:
        """The checkpoint that the run began from, and what settings were before it resumed."""
        for path, before in changed.items():
            self._changes.append(f"{path.partition('.')[2]} was {before} until update {updates}")
        self._settings |= {
            "start": start or self._settings["start"],
            "changes": self._changes or None,
        }

    def final_verdict(self, updates: int) -> Verdict | None:
        """The one on file, if the run ended there after this many updates."""
        found = records.read_progress(self._path)
        is_final = found.verdict and found.verdict.is_final and found.update == updates
        return found.verdict if is_final else None

    def set_earlier_aside(self) -> None:
        """Backs up the folder's file, unless it is this command's or its run never trained."""
        if not self._path.exists():
            return
        with suppress(DorbError):
            found = records.read_progress(self._path)
            never_trained = "criterion" in found.settings and not found.update
            if never_trained or found.settings == self._settings:
                return
        set_aside(self._path)

    def log_example(self) -> None:
        """Lets the user see that rewards read real text."""
        logger.info("example source:    %s", self._examples[0].source)
        logger.info("example reference: %s", next(iter(self._examples[0].references), ""))
        logger.info("example sample:    %s", self._decode(samples=1)[0])

    def write(self, updates: int) -> None:
        latest = self._decode(samples=0)
        self._before = self._before or latest
        outputs = [
            records.OutputRecord(example.source, list(example.references), before, after)
            for example, before, after in zip(self._examples, self._before, latest, strict=True)
        ]
        seconds, credit = self._update.stopwatch.seconds, list(islice(self._credit(), _CREDIT_ROWS))
        progress = records.Progress(updates, self._settings, seconds, outputs, credit, self.verdict)
        write_whole(self._path, records.to_json(progress, indent=1).encode())

    def state_dict(self) -> dict[str, Any]:
        seconds = dict(self._update.stopwatch.seconds)
        record = {"start": self._settings["start"], "changes": self._changes}
        return {"before": self._before, "seconds": seconds, **record}

    @torch.no_grad()
    def _decode(self, samples: int) -> list[str]:
        with without_dropout(self._model):
            generator = torch.Generator().manual_seed(0)
            policy = self._sampler.policy(self._model, self._showcase, generator)
            outputs = policy.sample(samples, with_greedy=not samples)
        return self._sampler.codec.texts(outputs.tokens, self._examples)

    def _credit(self) -> Iterator[records.CreditRecord]:
        """Of each sample in the latest update."""
        update = self._update
        if not (update.latest and update.estimator.is_shown):
            return
        experience, credit = update.latest
        weights = None if update.cfg.prior == "none" else update.prior.weights(credit)
        for place in product(*map(range, credit.rewards.shape)):
            example = experience.examples[place[0]]
            tokens = self._sampler.codec.display_pieces(experience.tokens[place], example)
            yield records.CreditRecord(
                source=example.source,
                reference=next(iter(example.references), ""),
                reward=credit.rewards[place].item(),
                baseline=credit.baselines[place].item(),
                tokens=tokens,
                advantages=credit.advantages[place][: len(tokens)].tolist(),
                prior_weights=None if weights is None else weights[place][: len(tokens)].tolist(),
            )


def set_aside(path: Path) -> None:
    """Keeps a file as NAME.1 or the next. A run that keeps dying leaves one copy, the longest."""
    content, number = path.read_bytes(), 1
    while (backup := path.with_name(f"{path.name}.{number}")).exists():
        kept = backup.read_bytes()
        if kept.startswith(content):
            return
        if content.startswith(kept):
            break
        number += 1
    with writing(backup):
        path.replace(backup)
