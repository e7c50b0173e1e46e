"""The weights that a run started from, for the KL penalty."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


class StartingModel:
    """Holds only what training changes, so with LoRA it costs next to nothing."""

    def __init__(self) -> None:
        self._weights: list[Tensor] = []

    def freeze(self, model: Any) -> None:
        """The first call takes the copy, so it must follow the loading of weights."""
        trained = _trained(model)
        kept = self._weights or [weight.detach().clone() for weight in trained]
        self._weights = [start.to(weight) for start, weight in zip(kept, trained, strict=True)]

    @contextmanager
    def in_place_of(self, model: Any) -> Iterator[None]:
        """Makes the model what it was. A graph that was built before stays valid."""
        self.freeze(model)
        self._exchange(model)
        try:
            with torch.no_grad():
                yield
        finally:
            self._exchange(model)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self._weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._weights = list(state["weights"])

    def _exchange(self, model: Any) -> None:
        for index, weight in enumerate(_trained(model)):
            weight.data, self._weights[index] = self._weights[index], weight.data
        torch.clear_autocast_cache()  # or --amp would go on with casts of the other weights


def _trained(model: Any) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]
