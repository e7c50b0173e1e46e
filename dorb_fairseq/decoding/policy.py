"""A model's distribution over outputs for one batch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dorb_fairseq.decoding.beam import Beam, search
from dorb_fairseq.decoding.budget import RolloutBudget, is_out_of_memory
from dorb_fairseq.decoding.codec import Batch, TextCodec
from dorb_fairseq.decoding.kernels import GREEDY
from dorb_fairseq.decoding.modes import recomputes_activations
from dorb_fairseq.decoding.paths import layout_maker, other_stepper
from dorb_fairseq.decoding.rules import OutputRules
from dorb_fairseq.decoding.scoring import as_forward_pass, next_token_scores
from dorb_fairseq.decoding.transformer.packed import packed_scores
from dorb_fairseq.decoding.transformer.stepper import TransformerStepper
from dorb_fairseq.decoding.tree import Stepper, decode

_GPU_STRETCH = 8  # tokens between two waits of the host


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
        """With `for_gradients`, `log_probs` reuses the encoder's pass where it can."""
        self.rules = rules
        self._model, self._net_input, self._generator = model, net_input, generator
        self.batch_size = len(rules.start)
        make_layout = layout_maker(model, rules.forced.size(1)) if tuned else None
        is_packed = for_gradients and make_layout is not None and not recomputes_activations(model)
        with torch.set_grad_enabled(is_packed and torch.is_grad_enabled()):
            encoded = model.encoder.forward_torchscript(net_input)
            layout = make_layout(encoded) if make_layout else None
            self._stepper: Stepper = (
                TransformerStepper(layout) if layout else other_stepper(model, encoded, tuned)
            )
        self._packed = layout if is_packed else None

    @property
    def is_accelerated(self) -> bool:
        """Whether the model runs beside the host, which should then seldom wait for it."""
        return not self.rules.start.is_cpu

    def greedy(self) -> Outputs:
        return self.sample(0, with_greedy=True)

    def beam_search(self, flags: Beam) -> Outputs:
        decoder = self._model.decoder
        opening = getattr(decoder, "opening", ())  # tokens that such a decoder does not score
        with torch.inference_mode():
            tokens = search(
                self._stepper, self.rules, flags, decoder.dictionary.unk(), len(opening)
            )
        return Outputs(torch.arange(self.batch_size, device=tokens.device), tokens.clone())

    def sample(self, count: int, with_greedy: bool = False) -> Outputs:
        """`count` samples of each input in turn, each group followed by its greedy output."""
        group = count + with_greedy
        inputs = torch.arange(self.batch_size * group, device=self.rules.start.device) // group
        given = self.rules.forced[inputs]
        noise = self._noise(given) if count else torch.empty(given.shape, device=given.device)
        noise.view(-1, group, given.size(1))[:, count:] = GREEDY
        outputs = self._decode(inputs, given, noise)
        self._stepper.restart()  # frees its cache
        return outputs

    def first_of_each(self, outputs: Outputs, count: int) -> Outputs:
        """The first `count` outputs in each input's group, with no more padding than they need."""
        inputs, tokens = (x.unflatten(0, (self.batch_size, -1))[:, :count] for x in outputs)
        steps = int((tokens != self.rules.pad).sum(-1).max())
        return Outputs(inputs.flatten(), tokens.flatten(0, 1)[:, :steps])

    def complete(
        self, samples: Outputs, rows: Tensor, kept: Tensor, budget: RolloutBudget
    ) -> Iterator[Outputs]:
        """Rollouts: samples a new ending for the first `kept[i]` tokens of `samples[rows[i]]`.

        They come in order, in chunks that fit the `budget`, which is halved whenever memory runs
        out. The chunk size does not change what is drawn.
        """
        inputs, width = samples.inputs[rows], samples.tokens.size(1)
        given = self.rules.forced[inputs]
        in_prefix = torch.arange(width, device=rows.device) < kept[:, None]
        given[:, :width] = samples.tokens[rows].where(in_prefix, given[:, :width])
        noise = self._noise(given)
        while len(inputs):
            size, chunk = budget.chunk_size(*given.shape), None
            try:
                chunk = self._decode(inputs[:size], given[:size], noise[:size])
            except RuntimeError as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
            if chunk is None:  # not in the handler, whose traceback holds on to the memory
                self._stepper.restart()
                budget.halve(given[:size].numel())
            else:
                yield chunk
                inputs, given, noise = inputs[size:], given[size:], noise[size:]
        self._stepper.restart()  # the gradient's pass needs the memory

    def log_probs(self, outputs: Outputs) -> Tensor:
        """The distributions [N, V] that the N chosen tokens were drawn from, with gradients."""
        real, chosen = self.is_real(outputs), self.is_chosen(outputs)
        start = self.rules.start[outputs.inputs, None]
        previous = torch.cat([start, outputs.tokens[:, :-1]], dim=1).where(real, self.rules.pad)
        if self._packed:
            score = partial(packed_scores, self._packed, outputs.inputs, previous, real, chosen)
            scores = as_forward_pass(self._model, score)
        else:
            net_input = {name: self._rows(x, outputs.inputs) for name, x in self._net_input.items()}
            net_input["prev_output_tokens"] = previous
            scores = next_token_scores(self._model, net_input, chosen)
        # No loss reads a barred token, so autograd need not copy all scores to record this.
        self.rules.ban(scores.detach(), is_first_step=chosen.nonzero()[:, 1] == 0)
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

    def _decode(self, inputs: Tensor, given: Tensor, noise: Tensor) -> Outputs:
        stretch = _GPU_STRETCH if self.is_accelerated else 1
        with torch.inference_mode():
            tokens = decode(self._stepper, self.rules, inputs, given, noise, stretch)
        return Outputs(inputs, tokens.clone())  # which autograd may then keep


@dataclass
class Sampler:
    """Makes the policies of one task's batches."""

    codec: TextCodec
    max_len_a: float
    max_len_b: int
    tuned: bool = True

    def policy(
        self,
        model: Any,
        batch: Batch,
        generator: torch.Generator | None = None,
        given: Tensor | int = 0,
        for_gradients: bool = False,
        limits: Tensor | None = None,
    ) -> Policy:
        """Outputs open with the first `given` [B] tokens of their references.

        `limits` [B] replaces the usual length limits.
        """
        if limits is None:
            limits = self.codec.length_limits(batch, self.max_len_a, self.max_len_b)
        limits = limits.clamp(max=int(model.max_decoder_positions()) - 1)
        rules = self.codec.rules(batch, limits, given)
        return Policy(model, batch["net_input"], rules, generator, self.tuned, for_gradients)
