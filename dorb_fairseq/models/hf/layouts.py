"""The decoders that the tuned path can run: T5's, BART's and Marian's."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from dorb_fairseq.decoding.transformer.layout import (
    Attention,
    Layer,
    Layout,
    Linear,
    Transform,
    standard_layer,
)

# From the network, its encoded source [B, S, C], the source's padding, and the output layer.
LayoutMaker = Callable[[Any, Tensor, Tensor, Transform], Layout]


def _t5(network: Any, source: Tensor, padding: Tensor, output_layer: Transform) -> Layout:
    config, decoder = network.config, network.get_decoder()
    first = decoder.block[0].layer[0].SelfAttention  # it holds the position bias of all layers
    is_scaled = getattr(config, "scale_decoder_outputs", config.tie_word_embeddings)
    scale = config.d_model**-0.5 if is_scaled else 1.0

    def layer(prefix: Any, source: Any, feed_forward: Any) -> Layer:
        own, other = (
            Attention((x.q, x.k, x.v, x.o), x.n_heads, scale=1.0, of_self=x is prefix.SelfAttention)
            for x in (prefix.SelfAttention, source.EncDecAttention)
        )
        norms = [part.layer_norm for part in (prefix, source, feed_forward)]
        return Layer(
            own, other, _t5_feed_forward(feed_forward.DenseReluDense), norms, is_pre_norm=True
        )

    def bias(distances: Tensor) -> Tensor:
        sizes = (first.relative_attention_num_buckets, first.relative_attention_max_distance)
        return first.relative_attention_bias(
            first._relative_position_bucket(-distances, False, *sizes)
        )

    return Layout(
        source,
        padding,
        lambda tokens, positions: decoder.embed_tokens(tokens),
        [layer(*block.layer) for block in decoder.block],
        lambda x: output_layer(decoder.final_layer_norm(x) * scale),
        bias,
    )


def _t5_feed_forward(block: Any) -> Transform:
    activate, narrow = block.act, Linear(block.wo)
    if hasattr(block, "wi"):
        widen = Linear(block.wi)
        return lambda x: narrow(activate(widen(x)))
    gate, widen = Linear(block.wi_0), Linear(block.wi_1)
    return lambda x: narrow(activate(gate(x)) * widen(x))


def _bart(network: Any, source: Tensor, padding: Tensor, output_layer: Transform) -> Layout:
    """Marian is BART with fixed positions and no norm on its embeddings."""
    decoder = network.get_decoder()
    table = decoder.embed_positions.weight[getattr(decoder.embed_positions, "offset", 0) :]
    scale = getattr(decoder, "embed_scale", 1.0)  # BART's embedding scales itself
    norm = getattr(decoder, "layernorm_embedding", lambda x: x)
    return Layout(
        source,
        padding,
        lambda tokens, positions: norm(scale * decoder.embed_tokens(tokens) + table[positions]),
        [standard_layer(layer, is_pre_norm=False) for layer in decoder.layers],
        lambda x: output_layer(x) + network.final_logits_bias,
    )


LAYOUTS: dict[str, LayoutMaker] = {"t5": _t5, "bart": _bart, "marian": _bart}
