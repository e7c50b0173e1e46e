"""Builds the embedding prior, and keeps its frozen embeddings with the run."""

import logging
from typing import Any

import torch
from torch import Tensor

from dorb_fairseq.criterions.config import ScstConfig
from dorb_fairseq.decoding.codec import TextCodec
from dorb_fairseq.decoding.probes import decoder_embeddings
from dorb_fairseq.objectives.prior import EmbeddingPrior

logger = logging.getLogger(__name__)


class PriorSource:
    def __init__(self, cfg: ScstConfig, reader: TextCodec) -> None:
        self._cfg, self._reader = cfg, reader
        self._embeddings: Tensor | None = None  # [V, D]
        self._prior: EmbeddingPrior | None = None

    def get(self, model: Any) -> EmbeddingPrior:
        """The first call freezes the embeddings, so it must follow the loading of weights."""
        if self._prior is None:
            if self._embeddings is None:
                self._embeddings = self._read_embeddings(model)
            self._prior = self._build(self._embeddings.to(next(model.parameters()).device))
            self._embeddings = self._prior.vectors  # one table is enough
        return self._prior

    def state_dict(self) -> dict[str, Any]:
        return {"source": self._cfg.prior_embeddings, "embeddings": self._embeddings}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["source"] == self._cfg.prior_embeddings:
            self._embeddings = state["embeddings"]

    def _read_embeddings(self, model: Any) -> Tensor:
        if self._cfg.prior_embeddings is not None:
            from dorb_fairseq.embeddings import load_embeddings

            pieces = self._reader.readable_pieces
            return torch.from_numpy(load_embeddings(self._cfg.prior_embeddings, pieces))
        return decoder_embeddings(model, len(self._reader.dictionary))

    def _build(self, embeddings: Tensor) -> EmbeddingPrior:
        cfg = self._cfg
        counts = torch.tensor(self._reader.dictionary.count, device=embeddings.device)
        prior = EmbeddingPrior(embeddings)
        if cfg.prior == "none":  # transport needs only the vectors
            covered = prior.has_vector.float().mean()
            logger.info("transport: vectors cover %.1f%% of the dictionary", 100 * covered)
            return prior
        if cfg.prior_temperature is None:
            prior.calibrate(counts, cfg.prior_reference_share)
        else:
            prior.temperature = cfg.prior_temperature
        logger.info("prior: %s", prior.describe(counts))
        if prior.reference_share(counts) < 0.5:
            logger.warning("so flat a prior can ruin the model; lower its temperature")
        if cfg.prior_context == "sample":
            logger.warning(
                "--prior-context sample pulls towards reference tokens that may not fit the "
                "sampled prefix, which can ruin the model"
            )
        return prior
