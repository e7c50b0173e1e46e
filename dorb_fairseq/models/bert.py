"""A frozen pretrained encoder's view of each source token."""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dorb_fairseq.pretrained import load_pretrained

_SUMMED_LAYERS = 4
_LONGEST_WINDOW = 512


class FrozenBert:
    """Not a module, so that it stays out of the optimizer and of checkpoints."""

    def __init__(self, name: str) -> None:
        self._tokenizer, self._model = load_pretrained("AutoModel", name)
        self.width: int = self._model.config.hidden_size
        self.checksum = zlib.crc32(self._model.get_input_embeddings().weight.numpy().tobytes())
        positions = getattr(self._model.config, "max_position_embeddings", _LONGEST_WINDOW)
        self._window = min(self._tokenizer.model_max_length, positions, _LONGEST_WINDOW)
        # An RL update reads its batch up to three times.
        self._latest: dict[str, tuple[Tensor, Tensor]] = {}

    @torch.no_grad()
    def __call__(self, texts: Sequence[str], spans: Tensor) -> Tensor:
        """[B, S, width]: for each span [B, S, 2] of characters, the mean of the pieces it meets."""
        if not self._latest.keys() >= set(texts):
            self._latest = self._read(list(dict.fromkeys(texts)), spans.device)
        states, pieces = (
            pad_sequence([self._latest[text][part] for text in texts], batch_first=True)
            for part in (0, 1)
        )  # [B, L, width] and [B, L, 2]
        spans, pieces = spans[:, :, None], pieces[:, None]
        starts = torch.maximum(spans[..., 0], pieces[..., 0])
        meets = (starts < torch.minimum(spans[..., 1], pieces[..., 1])).type_as(states)  # [B, S, L]
        return meets @ states / meets.sum(-1, keepdim=True).clamp(min=1)

    def _read(self, texts: list[str], device: torch.device) -> dict[str, tuple[Tensor, Tensor]]:
        """Each text's piece states and their spans. A long text is read in several windows."""
        windows = self._tokenizer(
            texts,
            max_length=self._window,
            truncation=True,
            padding=True,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            split_special_tokens=True,  # a user's "[SEP]" is text
            return_tensors="pt",
        ).to(device)
        spans, owners = windows.pop("offset_mapping"), windows.pop("overflow_to_sample_mapping")
        layers = self._model.to(device)(**windows, output_hidden_states=True).hidden_states
        states = torch.stack(layers[-_SUMMED_LAYERS:]).sum(0)
        return {
            text: (states[owners == row].flatten(0, 1), spans[owners == row].flatten(0, 1))
            for row, text in enumerate(texts)
        }
