"""A model's distribution over outputs for one batch."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dorb_fairseq.decoding.adapter import ModelAdapter, TreeDecoder, rows_of
from dorb_fairseq.decoding.beam import Beam, search
from dorb_fairseq.decoding.codec import Batch, TextCodec
from dorb_fairseq.decoding.kernels import GREEDY
from dorb_fairseq.decoding.rescored import Rescored
from dorb_fairseq.decoding.rules import OutputRules
from dorb_fairseq.decoding.transformer import stepper_of, tree_scorer_of
from dorb_fairseq.decoding.transformer.prompted import PromptLayout, ReadPrompts
from dorb_fairseq.decoding.tree import PrefixTree, Stepper, decode
from dorb_fairseq.products import decoding_mode

logger = logging.getLogger(__name__)

_GPU_SYNC_INTERVAL = 8  # decoding steps between two host syncs


class Outputs(NamedTuple):
    inputs: Tensor  # [P], the batch row of each output
    tokens: Tensor  # [P, T], ending in the stop token, then padding


@dataclass
class TokenBudget:
    """How many tokens of samples or rollouts may be in the decoder's cache at once."""

    tokens: int = 100_000

    def chunk_size(self, outputs: int, length: int) -> int:
        """The size of even chunks that fit, were every output to reach `length`."""
        chunks = -(-outputs // max(1, self.tokens // length))
        return -(-outputs // chunks)

    def halve(self, failed_tokens: int) -> None:
        self.tokens = failed_tokens // 2
        logger.warning(
            "decoding ran out of memory; going on with --rollout-max-tokens %d", self.tokens
        )


class Policy:
    """Encodes a batch once, then samples from it and scores. Use it under `without_dropout`.

    It caches the encoder's output and joined weights, so it refuses to run once weights change.
    """

    def __init__(
        self,
        model: ModelAdapter,
        net_input: Mapping[str, Any],
        rules: OutputRules,
        budget: TokenBudget,
        generator: torch.Generator | None = None,
        tuned: bool = True,
        for_gradients: bool = False,
        temperature: float = 1.0,
        rows: Tensor | None = None,
        prompts: list[Tensor] | None = None,
    ) -> None:
        """With `for_gradients`, `rescore` reuses the encoder's pass where it can.

        Sampling and re-scoring both divide the model's scores by the `temperature`. Given `rows`,
        the policy's inputs are only those of `net_input`. `prompts` are the `memories` of their
        `PromptLayout`, if they have been read.
        """
        self.model, self.rules, self.batch_size = model, rules, len(rules.start)
        self._net_input, self._rows, self._generator = net_input, rows, generator
        self._budget = budget
        self._tuned, self._for_gradients, self._temperature = tuned, for_gradients, temperature
        make_layout = model.layout_maker(rules.forced.size(1)) if tuned else None
        is_reused = for_gradients and not model.recomputes_activations
        with torch.set_grad_enabled(is_reused and torch.is_grad_enabled()):
            encoded = model.encode(net_input, rows)
            layout = make_layout(encoded) if make_layout else None
            self._prompts = None
            if isinstance(layout, PromptLayout) and prompts:
                layout.memories = prompts
            elif isinstance(layout, PromptLayout) and is_reused:
                self._prompts = ReadPrompts(layout.memories)
            self._stepper: Stepper = stepper_of(layout) if layout else model.stepper(encoded, tuned)
        self._encoded = encoded if is_reused else None
        self._tree_scores: Callable[..., Tensor] | None = None
        if is_reused and layout:
            self._tree_scores = tree_scorer_of(layout)
        elif is_reused and tuned and isinstance(model.decoder, TreeDecoder):
            self._tree_scores = partial(model.decoder.tree_scores, encoded)
        self._weights = _WeightWatch(model.module)

    def renewed(self) -> "Policy":
        """The policy for the same batch under the model's present weights."""
        options = self._tuned, self._for_gradients, self._temperature, self._rows
        return Policy(
            self.model, self._net_input, self.rules, self._budget, self._generator, *options
        )

    def for_inputs(
        self,
        inputs: slice | Tensor,
        model: ModelAdapter,
        temperature: float | None = None,
        is_last: bool = True,
    ) -> "Policy":
        """The policy for some of the batch. `model` is this one's, with or without its wrapper.

        `is_last` says that its loss goes into the batch's last backward pass.
        """
        rows = torch.arange(self.batch_size, device=self.rules.start.device)[inputs]
        rules = replace(self.rules, start=self.rules.start[rows], forced=self.rules.forced[rows])
        options = self._tuned, self._for_gradients, temperature or self._temperature, rows
        prompts = self._prompts.of(rows, is_last) if self._prompts else None
        return Policy(
            model, self._net_input, rules, self._budget, self._generator, *options, prompts
        )

    def release(self) -> None:
        """Frees an encoder's pass, but not prompts. The policy can then only make others."""
        del self._stepper, self._encoded, self._tree_scores

    @property
    def skips_padding(self) -> bool:
        """Whether `rescore` does."""
        return self._tree_scores is not None

    def bytes_per_step(self) -> int:
        """Roughly what `rescore` and its backward pass hold for each step of an output."""
        return self.model.bytes_per_step(self._encoded)

    @property
    def is_accelerated(self) -> bool:
        """Whether the model is on a GPU, where host syncs are slow and the CPU is free."""
        return not self.rules.start.is_cpu

    def greedy(self) -> Outputs:
        return self.sample(0, with_greedy=True)

    def beam_search(self, flags: Beam) -> Outputs:
        unk = self.model.decoder.dictionary.unk()
        with self._weights.unchanged(), decoding_mode():
            tokens = search(self._stepper, self.rules, flags, unk, len(self.model.opening))
        return Outputs(torch.arange(self.batch_size, device=tokens.device), tokens.clone())

    def sample(self, count: int, with_greedy: bool = False) -> Outputs:
        """`count` samples of each input in turn, each group followed by its greedy output."""
        group = count + with_greedy
        inputs = torch.arange(self.batch_size * group, device=self.rules.start.device) // group
        given = self.rules.forced[inputs]
        noise = self._noise(given) if count else torch.empty(given.shape, device=given.device)
        noise.view(-1, group, given.size(1))[:, count:] = GREEDY
        chunks = [x.tokens for x in self._decode_in_chunks(inputs, given, noise)]
        steps = max(x.size(1) for x in chunks)
        chunks = [F.pad(x, (0, steps - x.size(1)), value=self.rules.pad) for x in chunks]
        return Outputs(inputs, torch.cat(chunks))

    def first_of_each(self, outputs: Outputs, count: int) -> Outputs:
        """The first `count` outputs in each input's group, with no more padding than they need."""
        inputs, tokens = (x.unflatten(0, (self.batch_size, -1))[:, :count] for x in outputs)
        steps = int((tokens != self.rules.pad).sum(-1).max())
        return Outputs(inputs.flatten(), tokens.flatten(0, 1)[:, :steps])

    def complete(self, samples: Outputs, rows: Tensor, kept: Tensor) -> Iterator[Outputs]:
        """Rollouts: samples a new ending for the first `kept[i]` tokens of `samples[rows[i]]`.

        They come in order, in chunks that fit the budget.
        """
        inputs, width = samples.inputs[rows], samples.tokens.size(1)
        given = self.rules.forced[inputs]
        in_prefix = torch.arange(width, device=rows.device) < kept[:, None]
        given[:, :width] = samples.tokens[rows].where(in_prefix, given[:, :width])
        return self._decode_in_chunks(inputs, given, self._noise(given))

    def rescore(self, outputs: Outputs, with_states: bool = False) -> Rescored:
        """With gradients. A prefix that several outputs share is computed once."""
        real, chosen = self.is_real(outputs), self.is_chosen(outputs)
        start = self.rules.start[outputs.inputs, None]
        previous = torch.cat([start, outputs.tokens[:, :-1]], dim=1).where(real, self.rules.pad)
        tree = PrefixTree.of(outputs.inputs, previous, real)
        inputs, previous = outputs.inputs[tree.firsts], previous[tree.firsts]
        wanted = tree.is_node & chosen[tree.firsts]
        recording = self.model.recording_states(wanted) if with_states else nullcontext()
        with self._weights.unchanged(), recording as states:
            if self._tree_scores:
                score = partial(self._tree_scores, inputs, previous, tree, wanted)
                scores = self.model.as_forward_pass(score)
            else:
                scores = self._padded_scores(inputs, previous, wanted)
        # In place and unseen by autograd, which saves a copy: no loss reads a banned token.
        self.rules.ban(scores.detach(), is_first_step=wanted.nonzero()[:, 1] == 0)
        rows = (wanted[tree.is_node].cumsum(0) - 1)[tree.nodes[chosen]]
        return Rescored(scores, self._temperature, rows, states[-1][rows] if states else None)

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

    def _padded_scores(self, inputs: Tensor, previous: Tensor, wanted: Tensor) -> Tensor:
        """From the model's own `forward`, with a row for each output."""
        encoded = self._encoded
        if encoded is None and self._for_gradients:
            encoded = self.model.encode(self._net_input, self._rows)
        net_input = rows_of(self._net_input, inputs if self._rows is None else self._rows[inputs])
        with nullcontext() if encoded is None else self.model.reusing(encoded, inputs):
            return self.model.scores(net_input | {"prev_output_tokens": previous}, wanted)

    def _noise(self, like: Tensor) -> Tensor:
        return torch.rand(like.shape, generator=self._generator).to(like.device)

    def _decode_in_chunks(self, inputs: Tensor, given: Tensor, noise: Tensor) -> Iterator[Outputs]:
        """The budget is halved whenever memory runs out. It does not change what is drawn."""
        while len(inputs):
            size, chunk = self._budget.chunk_size(*given.shape), None
            try:
                chunk = self._decode(inputs[:size], given[:size], noise[:size])
            except RuntimeError as error:
                if size == 1 or not _is_out_of_memory(error):
                    raise
            if chunk is None:  # not in the handler, whose traceback holds on to the memory
                self._stepper.restart()
                self._budget.halve(given[:size].numel())
            else:
                yield chunk
                inputs, given, noise = inputs[size:], given[size:], noise[size:]
        self._stepper.restart()  # frees its KV cache

    def _decode(self, inputs: Tensor, given: Tensor, noise: Tensor) -> Outputs:
        sync_interval = _GPU_SYNC_INTERVAL if self.is_accelerated else 1
        with self._weights.unchanged(), decoding_mode():
            tokens = decode(
                self._stepper, self.rules, inputs, given, noise, sync_interval, self._temperature
            )
        return Outputs(inputs, tokens.clone())  # autograd refuses inference tensors


@dataclass
class Sampler:
    """Makes the policies of one task's batches."""

    codec: TextCodec
    max_len_a: float
    max_len_b: int
    tuned: bool = True
    budget: TokenBudget = field(default_factory=TokenBudget)

    def policy(
        self,
        model: Any,
        batch: Batch,
        generator: torch.Generator | None = None,
        given: Tensor | int = 0,
        for_gradients: bool = False,
        limits: Tensor | None = None,
        temperature: float = 1.0,
    ) -> Policy:
        """Outputs open with the first `given` [B] tokens of their references.

        `limits` [B] replaces the usual length limits.
        """
        if limits is None:
            limits = self.codec.length_limits(batch, self.max_len_a, self.max_len_b)
        limits = limits.clamp(max=int(model.max_decoder_positions()) - 1)
        rules = self.codec.rules(batch, limits, given)
        options = generator, self.tuned, for_gradients, temperature
        return Policy(ModelAdapter(model), batch["net_input"], rules, self.budget, *options)


class _WeightWatch:
    """Notices that a model's weights have been written to or replaced between its passes."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._weights = list(model.parameters())
        self._versions: list[tuple[int, int]] = []
        self._remember()

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Around a pass, in which a model may write its own weights, as `max_norm` does."""
        is_same = torch.cat(self._views).allclose(self._values, rtol=0, atol=0, equal_nan=True)
        if not is_same or self._read_versions() != self._versions:
            raise RuntimeError("the model's weights have changed: use `policy.renewed()`")
        try:
            yield
        finally:
            self._remember()

    def _remember(self) -> None:
        # fairseq's optimizers write through `.data`, which no version counts. So a few values of
        # each weight are watched too, through views.
        if (versions := self._read_versions()) != self._versions:
            self._views = [x.data.flatten()[:: x.numel() // 5 + 1] for x in self._weights]
        self._versions, self._values = versions, torch.cat(self._views)

    def _read_versions(self) -> list[tuple[int, int]]:
        return [(weight._version, weight.data_ptr()) for weight in self._weights]


def _is_out_of_memory(error: RuntimeError) -> bool:
    return "out of memory" in str(error) or "can't allocate memory" in str(error)
