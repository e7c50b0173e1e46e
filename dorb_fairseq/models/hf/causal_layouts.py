"""The decoder-only models that the tuned path can run: GPT-2, and those built like Llama."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dorb_fairseq.decoding.transformer.layout import Linear, Transform
from dorb_fairseq.decoding.transformer.prompted import Block

_LIKE_LLAMA = ("llama", "mistral", "qwen2", "qwen3")
_FIXED_ROTATIONS = ("default", "linear", "llama3", "yarn")  # others depend on a batch's length


class Parts(NamedTuple):
    embed: Callable[[Tensor, Tensor], tuple[Tensor, Transform]]
    blocks: Sequence[Block]
    norm: Transform  # before the output layer


def layout_maker(config: Any) -> Callable[[Any], Parts] | None:
    if config.model_type == "gpt2":
        return _gpt2
    is_like_llama = (
        config.model_type in _LIKE_LLAMA
        and getattr(config, "sliding_window", None) is None
        and config.rope_parameters.get("rope_type") in _FIXED_ROTATIONS
    )
    return _llama if is_like_llama else None


def _gpt2(network: Any) -> Parts:
    body, config = network.transformer, network.config

    def block(index: int, layer: Any) -> Block:
        attention, mlp = layer.attn, layer.mlp
        scale = attention.head_dim**-0.5 if config.scale_attn_weights else 1.0

        def project(x: Tensor, rotate: Transform) -> Sequence[Tensor]:
            parts = attention.c_attn(layer.ln_1(x)).view(len(x), 3, -1, attention.head_dim)
            return parts.unbind(1)

        def finish(x: Tensor, read: Tensor) -> Tensor:
            x = x + attention.c_proj(read)
            return x + mlp.c_proj(mlp.act(mlp.c_fc(layer.ln_2(x))))

        depth = index + 1 if config.scale_attn_by_inverse_layer_idx else 1
        return Block(project, scale / depth, finish)

    return Parts(
        lambda tokens, positions: (body.wte(tokens) + body.wpe(positions), _unchanged),
        [block(index, layer) for index, layer in enumerate(body.h)],
        body.ln_f,
    )


def _llama(network: Any) -> Parts:
    body = network.model

    def embed(tokens: Tensor, positions: Tensor) -> tuple[Tensor, Transform]:
        x = body.embed_tokens(tokens)
        cos, sin = (part[0, :, None] for part in body.rotary_emb(x, positions[None]))  # [N, 1, D]
        half = sin.size(-1) // 2
        sin = torch.cat([-sin[..., :half], sin[..., half:]], -1)
        return x, lambda heads: heads * cos + heads.roll(half, -1) * sin

    return Parts(embed, list(map(_llama_block, body.layers)), body.norm)


def _llama_block(layer: Any) -> Block:
    attention, mlp = layer.self_attn, layer.mlp
    inputs = [Linear(x) for x in (attention.q_proj, attention.k_proj, attention.v_proj)]
    out, gate, widen, narrow = map(
        Linear, (attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj)
    )
    query_norm, key_norm = (getattr(attention, x, _unchanged) for x in ("q_norm", "k_norm"))

    def project(x: Tensor, rotate: Transform) -> Sequence[Tensor]:
        x = layer.input_layernorm(x)
        queries, keys, values = (each(x).view(len(x), -1, attention.head_dim) for each in inputs)
        queries, keys = rotate(query_norm(queries)), rotate(key_norm(keys))
        return queries.type_as(values), keys.type_as(values), values  # alike under --amp too

    def finish(x: Tensor, read: Tensor) -> Tensor:
        x = x + out(read)
        normed = layer.post_attention_layernorm(x)
        return x + narrow(mlp.act_fn(gate(normed)) * widen(normed))

    return Block(project, attention.scaling, finish)


def _unchanged(x: Tensor) -> Tensor:
    return x
