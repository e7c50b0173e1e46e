"""`progress.json`: what `dorb report` shows beside the run log. Each round replaces it."""

import json
import logging
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from dorb_fairseq.criterions.batches import BatchReader
from dorb_fairseq.criterions.config import ScstConfig
from dorb_fairseq.criterions.credit import Credit
from dorb_fairseq.criterions.round_validation import RoundValidation
from dorb_fairseq.criterions.update import Update
from dorb_fairseq.decoding.modes import without_dropout
from dorb_fairseq.files import write_whole

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_CREDIT_ROWS = 3


class Progress:
    def __init__(self, trainer: Any, subset: RoundValidation, saved: dict[str, Any] | None) -> None:
        criterion = trainer.get_criterion()
        self._model, self._showcase = trainer.get_model(), subset.showcase
        self._reader: BatchReader = criterion.reader
        self._update: Update = criterion.update
        self._path = Path(trainer.cfg.checkpoint.save_dir) / "progress.json"
        cfg = criterion.cfg
        flags = {f.name: getattr(cfg, f.name) for f in fields(ScstConfig) if f.name != "_name"}
        self._settings = {"criterion": cfg._name, **flags, "valid_size": subset.size}
        # Filled by a new run's first `write`, which only the process that saves checkpoints makes.
        self._before: list[str] = saved["before"] if saved else []
        if saved:
            self._update.stopwatch.seconds.update(saved["seconds"])

    def log_example(self) -> None:
        """Lets the user see that rewards read real text."""
        example = self._reader.examples(self._showcase)[0]
        logger.info("example source:    %s", example.source)
        logger.info("example reference: %s", next(iter(example.references), ""))
        logger.info("example sample:    %s", self._decode(samples=1)[0])

    def write(self, updates: int) -> None:
        examples = self._reader.examples(self._showcase)
        latest = self._decode(samples=0)
        self._before = self._before or latest
        outputs = [
            {"source": e.source, "references": list(e.references), "before": before, "after": after}
            for e, before, after in zip(examples, self._before, latest, strict=True)
        ]
        credit = self._update.last_credit
        progress = {
            "format_version": FORMAT_VERSION,
            "update": updates,
            "settings": self._settings,
            "seconds": self._update.stopwatch.seconds,
            "outputs": outputs,
            "credit": self._describe(credit) if credit else [],
        }
        write_whole(self._path, json.dumps(progress, indent=1, default=str).encode())

    def state_dict(self) -> dict[str, Any]:
        return {"before": self._before, "seconds": dict(self._update.stopwatch.seconds)}

    @torch.no_grad()
    def _decode(self, samples: int) -> list[str]:
        with without_dropout(self._model):
            generator = torch.Generator().manual_seed(0)
            policy = self._reader.policy(self._model, self._showcase, generator)
            outputs = policy.sample(samples, with_greedy=not samples)
        return self._reader.texts(outputs.tokens, self._reader.examples(self._showcase))

    def _describe(self, credit: Credit) -> list[dict[str, Any]]:
        described = []
        for row in range(min(_CREDIT_ROWS, len(credit.rewards))):
            example = credit.examples[int(credit.samples.inputs[row])]
            tokens = self._reader.display_pieces(credit.samples.tokens[row], example)
            weights = credit.prior_weights
            described.append(
                {
                    "source": example.source,
                    "reference": next(iter(example.references), ""),
                    "reward": credit.rewards[row].item(),
                    "baseline": credit.baselines[row].item(),
                    "tokens": tokens,
                    "advantages": credit.advantages[row, : len(tokens)].tolist(),
                    "prior_weights": None
                    if weights is None
                    else weights[row, : len(tokens)].tolist(),
                }
            )
        return described
