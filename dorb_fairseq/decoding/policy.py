"""A model's distribution over outputs for one batch."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dorb_fairseq.decoding.generic import GenericStepper
from dorb_fairseq.decoding.kernels import GREEDY
from dorb_fairseq.decoding.rules import OutputRules
from dorb_fairseq.decoding.scoring import next_token_scores
from dorb_fairseq.decoding.transformer import TransformerStepper, is_plain_transformer
from dorb_fairseq.decoding.tree import Stepper, decode


class Outputs(NamedTuple):
    inputs: Tensor  # [P], the batch row of each output
    tokens: Tensor  # [P, T], ending in the stop token, then padding


class Policy:
    """Encodes a batch once, then samples from it and scores. Use it under `without_dropout`."""

    def __init__(
        self,
        model: Any,
        net_input: Mapping[str, Any],
        rules: OutputRules,
        generator: torch.Generator | None = None,
        tuned: bool = True,
        for_gradients: bool = False,
    ) -> None:
        self.rules = rules
        self._model, self._net_input, self._generator = model, net_input, generator
        self.batch_size = len(rules.start)
        with torch.no_grad():
            encoded = model.encoder.forward_torchscript(net_input)
            self._stepper: Stepper
            if tuned and is_plain_transformer(model):
                self._stepper = TransformerStepper(model, encoded, rules.forced.size(1))
            elif tuned and hasattr(model.decoder, "stepper"):
                self._stepper = model.decoder.stepper(encoded)
            else:
                self._stepper = GenericStepper(model, encoded)

    def greedy(self) -> Outputs:
        return self.sample(0, with_greedy=True)

    def sample(self, count: int, with_greedy: bool = False) -> Outputs:
        """`count` samples of each input in turn, each group followed by its greedy output."""
        group = count + with_greedy
        inputs = torch.arange(self.batch_size * group, device=self.rules.start.device) // group
        given = self.rules.forced[inputs]
        noise = self._noise(given) if count else torch.empty(given.shape, device=given.device)
        noise.view(-1, group, given.size(1))[:, count:] = GREEDY
        return self._decode(inputs, given, noise)

    def first_of_each(self, outputs: Outputs, count: int) -> Outputs:
        """The first `count` outputs in each input's group, with no more padding than they need."""
        inputs, tokens = (x.unflatten(0, (self.batch_size, -1))[:, :count] for x in outputs)
        steps = int((tokens != self.rules.pad).sum(-1).max())
        return Outputs(inputs.flatten(), tokens.flatten(0, 1)[:, :steps])

    def complete(
        self, samples: Outputs, rows: Tensor, kept: Tensor, max_tokens: int
    ) -> Iterator[Outputs]:
        """Rollouts: samples a new ending for the first `kept[i]` tokens of `samples[rows[i]]`.

        They come in order, in chunks of at most `max_tokens` tokens were all to reach the length
        limit. The chunk size does not change what is drawn.
        """
        width = samples.tokens.size(1)
        steps = torch.arange(width, device=rows.device)
        size = max(1, max_tokens // self.rules.forced.size(1))
        chunks = -(-len(rows) // size)
        for chunk, lengths in zip(
            rows.tensor_split(chunks), kept.tensor_split(chunks), strict=True
        ):
            inputs = samples.inputs[chunk]
            given = self.rules.forced[inputs]
            in_prefix = steps < lengths[:, None]
            given[:, :width] = samples.tokens[chunk].where(in_prefix, given[:, :width])
            yield self._decode(inputs, given, self._noise(given))

    def log_probs(self, outputs: Outputs) -> Tensor:
        """The distributions [N, V] that the N chosen tokens were drawn from, with gradients."""
        net_input = {name: self._rows(x, outputs.inputs) for name, x in self._net_input.items()}
        start = self.rules.start[outputs.inputs, None]
        previous = torch.cat([start, outputs.tokens[:, :-1]], dim=1)
        net_input["prev_output_tokens"] = previous.where(self.is_real(outputs), self.rules.pad)
        chosen = self.is_chosen(outputs)
        scores = next_token_scores(self._model, net_input, chosen)
        self.rules.ban(scores, is_first_step=chosen.nonzero()[:, 1] == 0)
        return scores.log_softmax(-1)

    def is_real(self, outputs: Outputs) -> Tensor:
        """[P, T], false on padding."""
        return outputs.tokens != self.rules.pad

    def is_chosen(self, outputs: Outputs) -> Tensor:
        """[P, T], false on padding and on forced tokens, which must carry no gradient."""
        forced = self.rules.forced[outputs.inputs, : outputs.tokens.size(1)]
        return self.is_real(outputs) & (forced == self.rules.pad)

    def is_cut(self, outputs: Outputs) -> Tensor:
        """[P], true for an output that the length limit ended."""
        return ~(self.is_chosen(outputs) & (outputs.tokens == self.rules.stop)).any(1)

    def _rows(self, value: Any, rows: Tensor) -> Any:
        """Selects from a model input that has an entry for each input, and passes others on."""
        if torch.is_tensor(value) and value.shape[:1] == (self.batch_size,):
            return value[rows]
        if isinstance(value, list) and len(value) == self.batch_size:
            return [value[row] for row in rows.tolist()]
        return value

    def _noise(self, like: Tensor) -> Tensor:
        return torch.rand(like.shape, generator=self._generator).to(like.device)

    @torch.no_grad()
    def _decode(self, inputs: Tensor, given: Tensor, noise: Tensor) -> Outputs:
        return Outputs(inputs, decode(self._stepper, self.rules, inputs, given, noise))
