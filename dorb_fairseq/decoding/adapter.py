"""What sampling and training ask of a model, and how each kind of model gives it.

Any autoregressive fairseq encoder-decoder works as it is. The protocols are what one may add.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, Protocol, runtime_checkable

import torch
from fairseq.models.nat import FairseqNATModel
from fairseq.models.transformer import TransformerEncoder, TransformerEncoderBase
from torch import Tensor, nn

from dorb_fairseq.decoding.generic import GenericStepper, copy_containers
from dorb_fairseq.decoding.transformer import AnyLayout
from dorb_fairseq.decoding.transformer.stock import is_plain_transformer, transformer_layout
from dorb_fairseq.decoding.tree import PrefixTree, Stepper
from dorb_fairseq.errors import DorbError

_TRANSFORMERS = (TransformerEncoder, TransformerEncoderBase)


@runtime_checkable
class SelectiveModel(Protocol):
    """Its `forward` takes a mask `wanted` [B, T], and returns scores [N, V] at those steps."""

    takes_wanted: bool


@runtime_checkable
class PretrainedModel(Protocol):
    """It is built with trained weights, so RL may start without a checkpoint."""

    is_pretrained: bool
    has_new_adapters: bool  # whether the loaded checkpoint had other LoRA adapters, or none


@runtime_checkable
class SteppingDecoder(Protocol):
    """It has a faster way to decode than the one that fairseq's beam search uses."""

    def stepper(self, encoded: Any) -> Stepper: ...


@runtime_checkable
class TreeDecoder(Protocol):
    """It scores a tree of prefixes with gradients, as `packed_scores` does for a `Layout`."""

    def tree_scores(
        self, encoded: Any, inputs: Tensor, previous: Tensor, tree: PrefixTree, wanted: Tensor
    ) -> Tensor: ...

    def attention_size(self, encoded: Any) -> int:
        """How many numbers a step's attention keeps for the backward pass."""


@runtime_checkable
class LaidOutDecoder(SteppingDecoder, Protocol):
    """A Transformer from outside fairseq. Its `stepper` is the plain way, beside the tuned path."""

    opening: tuple[int, ...]  # tokens that start every output, and that beam search does not score

    @property
    def layout(self) -> Callable[[Any], AnyLayout] | None: ...


class ModelAdapter:
    """One interface to every kind of model."""

    def __init__(self, model: Any) -> None:
        self.module = self._inner = model  # as it was given, perhaps in a distributed wrapper
        while "module" in self._inner._modules:
            self._inner = self._inner._modules["module"]
        if isinstance(self._inner, FairseqNATModel) or not (
            hasattr(model, "encoder") and hasattr(model, "decoder")
        ):
            name = type(self._inner).__name__
            raise DorbError(f"{name} is not an autoregressive encoder-decoder model")
        self.decoder = model.decoder

    @property
    def unwrapped(self) -> "ModelAdapter":
        """Its passes go unseen by a distributed wrapper."""
        return self if self.module is self._inner else ModelAdapter(self._inner)

    @property
    def opening(self) -> tuple[int, ...]:
        return self.decoder.opening if isinstance(self.decoder, LaidOutDecoder) else ()

    @cached_property
    def recomputes_activations(self) -> bool:
        """Whether `--checkpoint-activations` will run layers again during the backward pass."""
        return any("precheckpoint_forward" in vars(module) for module in self.module.modules())

    def bytes_per_step(self, encoded: Any) -> int:
        """A guess from shapes: what each layer reads and writes, and float32 copies of the scores.

        The encoder's layers count too, in place of what attention keeps of the source.
        """
        layers = (x for x in self._inner.modules() if not isinstance(x, nn.Embedding))
        weights = (w for layer in layers for w in layer.parameters(recurse=False) if w.dim() > 1)
        size = sum(sum(weight.shape) * weight.element_size() for weight in weights)
        if isinstance(self.decoder, TreeDecoder) and encoded is not None:
            size += 4 * self.decoder.attention_size(encoded)
        return size + 3 * 4 * len(self.decoder.dictionary)

    def encode(self, net_input: Mapping[str, Any], rows: Tensor | None = None) -> Any:
        """The encoder's output for a batch, or for some of its `rows`."""
        encoder = self.module.encoder
        if rows is None:
            return encoder.forward_torchscript(net_input)
        if isinstance(self.decoder, TreeDecoder | LaidOutDecoder) or type(encoder) in _TRANSFORMERS:
            return encoder.forward_torchscript(rows_of(net_input, rows))
        # fairseq's LSTM and speech encoders fail unless some source fills the batch's width.
        longest = net_input["src_lengths"].argmax()
        read, places = torch.cat([rows, longest[None]]).unique(return_inverse=True)
        encoded = encoder.forward_torchscript(rows_of(net_input, read))
        return encoder.reorder_encoder_out(encoded, places[:-1])

    def layout_maker(self, max_steps: int) -> Callable[[Any], AnyLayout] | None:
        """From an encoded batch to its `Layout`, for a Transformer that the tuned path knows."""
        if is_plain_transformer(self.module):
            return partial(transformer_layout, self.decoder, max_steps=max_steps)
        return self.decoder.layout if isinstance(self.decoder, LaidOutDecoder) else None

    def stepper(self, encoded: Any, tuned: bool) -> Stepper:
        """For a model without a layout, or under `--sampler generic`."""
        if isinstance(self.decoder, SteppingDecoder if tuned else LaidOutDecoder):
            return self.decoder.stepper(encoded)
        return GenericStepper(self.module, encoded)

    def scores(self, net_input: Mapping[str, Any], wanted: Tensor) -> Tensor:
        """Float32 scores [N, V] at the N `wanted` steps [B, T]; their softmax is the distribution.

        It goes through the model's own `forward`, which distributed wrappers need to see.
        """
        model = self.module
        if isinstance(self._inner, SelectiveModel) and self._inner.takes_wanted:
            return model(**net_input, wanted=wanted)[0].float()
        if is_plain_transformer(model):
            with projecting_only(self.decoder, wanted):
                return model(**net_input)[0].float()
        output = model(**net_input)
        if (adaptive := getattr(self.decoder, "adaptive_softmax", None)) is not None:
            return _adaptive_log_probs(adaptive, output[0][wanted])
        return model.get_normalized_probs(output, log_probs=True)[wanted].float()

    def as_forward_pass(self, compute: Callable[[], Tensor]) -> Tensor:
        """Runs `compute` in place of the model's `forward`, for distributed wrappers to see it."""
        self._inner.forward = lambda _: compute()
        try:
            return self.module(None)
        finally:
            del self._inner.forward

    @contextmanager
    def reusing(self, encoded: Any, rows: Tensor) -> Iterator[None]:
        """The encoder answers with these `rows` of an earlier pass, and computes nothing."""
        encoder = self.module.encoder
        expanded = encoder.reorder_encoder_out(copy_containers(encoded), rows)
        encoder.forward = lambda *_, **__: expanded
        try:
            yield
        finally:
            del encoder.forward

    @contextmanager
    def recording_states(self, wanted: Tensor) -> Iterator[list[Tensor]]:
        """Lists what each pass feeds its output layer at the N `wanted` steps: [N, C], detached."""
        states: list[Tensor] = []

        def record(features: Tensor) -> None:
            states.append((features[wanted] if features.dim() == 3 else features).detach())

        def record_and_project(features: Tensor, **kwargs: Any) -> Any:
            record(features)
            return project(features, **kwargs)

        decoder = self.decoder
        layer = getattr(decoder, "output_projection", None) or getattr(decoder, "fc3", None)
        with ExitStack() as undo:
            if isinstance(layer, nn.Module):  # `fc3` is that of fairseq's convolutional model
                undo.enter_context(layer.register_forward_hook(lambda _, x, y: record(x[0])))
            else:  # fairseq's LSTM, and decoders with an adaptive softmax, have only a method
                project, decoder.output_layer = decoder.output_layer, record_and_project
                undo.callback(delattr, decoder, "output_layer")
            yield states
        if not states:
            raise DorbError(
                f"--advantage learned needs decoder states, but {type(decoder).__name__} passes "
                "them through neither output_projection nor output_layer; choose another "
                "--advantage"
            )

    @torch.no_grad()
    def embeddings(self, size: int) -> Tensor:
        """The decoder's input embeddings [V, D] of a dictionary of that `size`, on the CPU.

        Tokens that share one, such as the placeholders of copied words, get zeros: it says nothing
        about any of them.
        """
        if not hasattr(self.decoder, "embed_tokens"):
            raise DorbError("the model's decoder has no embed_tokens; pass --prior-embeddings")
        tokens = torch.arange(size, device=next(self.module.parameters()).device)
        table = self.decoder.embed_tokens(tokens[None])[0].float().cpu()
        _, kinds, counts = table.unique(dim=0, return_inverse=True, return_counts=True)
        return table.where(counts[kinds, None] == 1, 0)


def rows_of(net_input: Mapping[str, Any], rows: Tensor) -> dict[str, Any]:
    """Selects from each model input that has an entry for each input, and passes others on."""
    size = len(net_input["src_lengths"])

    def select(value: Any) -> Any:
        if torch.is_tensor(value) and value.shape[:1] == (size,):
            return value[rows]
        if isinstance(value, list) and len(value) == size:
            return [value[row] for row in rows.tolist()]
        return value

    return {name: select(value) for name, value in net_input.items()}


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[None]:
    """Makes the model deterministic, so that outputs are re-scored as they were sampled."""
    modes = {module: module.training for module in model.modules()}
    rnns = {module: module.dropout for module in modes if isinstance(module, nn.RNNBase)}
    model.eval()
    for rnn in rnns:  # cuDNN has no backward pass for an RNN in eval mode
        rnn.training, rnn.dropout = modes[rnn], 0.0
    try:
        yield
    finally:
        for module, mode in modes.items():
            # A module's own `setattr` is slow, but a scripted one keeps its mode elsewhere.
            assign = setattr if isinstance(module, torch.jit.ScriptModule) else object.__setattr__
            assign(module, "training", mode)
        for rnn, dropout in rnns.items():
            rnn.dropout = dropout


@contextmanager
def projecting_only(decoder: Any, wanted: Tensor) -> Iterator[None]:
    """Shows the decoder's output layer only the N `wanted` steps [B, T], so it gives [N, V].

    That layer is half of the work, and half of a batch of samples is padding.
    """
    with decoder.output_projection.register_forward_pre_hook(lambda _, inputs: inputs[0][wanted]):
        yield


def decoder_penalty(model: Any) -> Tensor | None:
    """What the latest pass adds to the batch's summed cross-entropy, such as a coverage loss."""
    # No protocol: from Python 3.12 on, one does not see a buffer or a wrapped module's attribute.
    return getattr(model.decoder, "penalty", None)


def with_decoder_penalty(criterion: Any) -> Any:
    """Has one of fairseq's own criteria add the penalty to its loss, as ours do."""

    def add_penalty(_: Any, arguments: tuple[Any, ...], result: Any) -> Any:
        if (penalty := decoder_penalty(arguments[0])) is None:
            return result
        loss, size, logged = result
        return loss + penalty, size, logged | {"loss": logged["loss"] + penalty.detach()}

    if not getattr(criterion, "adds_decoder_penalty", False):
        criterion.register_forward_hook(add_penalty)
    return criterion


def _adaptive_log_probs(softmax: Any, features: Tensor) -> Tensor:
    """[N, C] to [N, V]. fairseq's own version works in place, and so has no gradient."""
    head = softmax.head(features).float().log_softmax(-1)
    words, clusters = head.split([softmax.cutoff[0], len(softmax.tail)], dim=-1)
    tails = [
        tail(features).float().log_softmax(-1) + clusters[:, index, None]
        for index, tail in enumerate(softmax.tail)
    ]
    return torch.cat([words, *tails], dim=-1)
