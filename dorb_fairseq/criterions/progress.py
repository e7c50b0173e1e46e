"""`progress.json`: what `dorb report` shows beside the run log. Each round replaces it."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import torch
from omegaconf import OmegaConf

from dorb_fairseq.criterions.credit import Credit
from dorb_fairseq.criterions.run_log import set_aside
from dorb_fairseq.criterions.update import Update
from dorb_fairseq.criterions.validation import ValidationSubset
from dorb_fairseq.decoding.codec import TextCodec
from dorb_fairseq.decoding.modes import without_dropout
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import write_whole
from dorb_fairseq.records import PROGRESS_FILE, read_progress
from dorb_fairseq.verdict import Verdict

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_CREDIT_ROWS = 3


class Progress:
    def __init__(
        self, trainer: Any, subset: ValidationSubset, saved: dict[str, Any] | None
    ) -> None:
        criterion = trainer.get_criterion()
        self._model, self._showcase = trainer.get_model(), subset.showcase
        self._reader: TextCodec = criterion.codec
        self._sampler = criterion.sampler
        self._update: Update = criterion.update
        self._path = Path(trainer.cfg.checkpoint.save_dir) / PROGRESS_FILE
        self._updates_at_launch: int = trainer.get_num_updates()
        self._settings = _settings(trainer) | {"valid_size": subset.size}
        self._changes: list[str] = list(saved.get("changes", ())) if saved else []
        self._settings["start"] = (saved or {}).get("start", self._settings["start"])
        self.verdict: Verdict | None = None
        # Filled by a new run's first `write`, which only the process that saves checkpoints makes.
        self._before: list[str] = saved["before"] if saved else []
        if saved:
            self._update.stopwatch.seconds.update(saved["seconds"])

    def note_origin(self, start: str | None, changed: Mapping[str, Any]) -> None:
        """The checkpoint that the run began from, and what settings were before it resumed."""
        for path, before in changed.items():
            name = path.partition(".")[2]
            self._changes.append(f"{name} was {before} until update {self._updates_at_launch}")
        self._settings |= {
            "start": start or self._settings["start"],
            "changes": self._changes or None,
        }

    def final_verdict(self, updates: int) -> Verdict | None:
        """The one on file, if the run ended there after this many updates."""
        found = read_progress(self._path)
        is_final = found.verdict and found.verdict.is_final and found.update == updates
        return found.verdict if is_final else None

    def set_earlier_aside(self) -> None:
        """Keeps a file that is neither this command's nor that of a run that never trained."""
        if not self._path.exists():
            return
        with suppress(DorbError):
            found = read_progress(self._path)
            never_trained = "criterion" in found.settings and not found.update
            if never_trained or found.settings == self._settings:
                return
        set_aside(self._path)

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
            "verdict": msgspec.to_builtins(self.verdict),
        }
        write_whole(self._path, json.dumps(progress, indent=1, default=str).encode())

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


def _settings(trainer: Any) -> dict[str, Any]:
    cfg, own = trainer.cfg, trainer.get_criterion().cfg
    rates = list(cfg.optimization.lr)
    flags = OmegaConf.to_container(own, resolve=True, enum_to_str=True)
    return {
        "criterion": own._name,
        "start": getattr(cfg.model, "hf_model", None),
        "lr": rates[0] if len(rates) == 1 else rates,
        "lr_scheduler": cfg.lr_scheduler._name,
        "seed": cfg.common.seed,
        "batch_size": cfg.dataset.batch_size,
        "max_tokens": cfg.dataset.max_tokens,
        "update_freq": list(cfg.optimization.update_freq),
        "processes": trainer.data_parallel_world_size,
        **{name: x for name, x in flags.items() if name not in ("_name", "given_flags")},
    }
