"""fairseq's Transformer decoder, which is also its BART's and mBART's, as a `Layout`."""

from typing import Any

import torch
from fairseq.models.transformer import (
    TransformerDecoder,
    TransformerDecoderBase,
    TransformerModelBase,
)
from fairseq.modules.transformer_layer import TransformerDecoderLayer, TransformerDecoderLayerBase
from torch import Tensor

from dorb_fairseq.decoding.transformer.layout import Layout, Linear, Transform, standard_layer


def is_plain_transformer(model: Any) -> bool:
    """Whether `transformer_layout` computes what this model does. A subclass may do anything."""
    decoder = model.decoder
    return (
        type(decoder) in (TransformerDecoder, TransformerDecoderBase)
        and model.get_normalized_probs.__func__ is TransformerModelBase.get_normalized_probs
        and decoder.adaptive_softmax is None
        and not decoder.cross_self_attention
        and all(map(_is_plain_layer, decoder.layers.children()))
    )


def _is_plain_layer(layer: Any) -> bool:
    return (
        type(layer) in (TransformerDecoderLayer, TransformerDecoderLayerBase)
        and layer.encoder_attn is not None
        and not (layer.self_attn.use_xformers or layer.encoder_attn.use_xformers)
        and all(
            part is None
            for part in (layer.c_attn, layer.attn_ln, layer.ffn_layernorm, layer.w_resid)
        )
    )


def transformer_layout(decoder: Any, encoded: Any, max_steps: int) -> Layout:
    source, padding = encoded["encoder_out"][0], encoded["encoder_padding_mask"][0]
    table = None
    if decoder.embed_positions is not None:
        no_padding = torch.full((1, max_steps), decoder.padding_idx + 1, device=padding.device)
        table = decoder.embed_positions(no_padding)[0]  # [T, C]

    opening = (decoder.quant_noise, decoder.project_in_dim)
    look_up, scale, norm = decoder.embed_tokens, decoder.embed_scale, decoder.layernorm_embedding

    def embed(tokens: Tensor, positions: Tensor) -> Tensor:
        x = _apply(scale * look_up(tokens), *opening)
        return _apply(x if table is None else x + table.index_select(0, positions), norm)

    closing = (decoder.layer_norm, decoder.project_out_dim, Linear(decoder.output_projection))

    layers = [standard_layer(x, x.normalize_before) for x in decoder.layers.children()]
    return Layout(source.transpose(0, 1), padding, embed, layers, lambda x: _apply(x, *closing))


def _apply(x: Tensor, *modules: Transform | None) -> Tensor:
    for module in modules:
        if module is not None:
            x = module(x)
    return x
