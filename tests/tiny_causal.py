"""Tiny decoder-only models of transformers, with random weights and tokenizers of their kinds."""

import string

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

TUNED = ("gpt2", "llama", "qwen2", "qwen3")
KINDS = (*TUNED, "mistral", "gemma2", "opt", "bloom", "mamba")
REAL = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M")
END, OPEN, CLOSE = "<|endoftext|>", "<|open|>", "<|close|>"

_TURNS = (
    "{% if messages[0].role != 'system' %}<|open|>system\nHi.<|close|>\n{% endif %}"
    "{% for x in messages %}<|open|>{{ x.role }}\n{{ x.content }}<|close|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|open|>assistant\n"
    "{% if enable_thinking is not false %}<think>{% endif %}{% endif %}"
)
_BRACKETS = (
    "<s>{% for x in messages %}{% if x.role == 'system' %}{{ raise_exception('no system') }}"
    "{% elif x.role == 'user' %}[Q] {{ x.content }} [A]{% else %} {{ x.content }}</s>{% endif %}"
    "{% endfor %}"
)


def _tokenizer(kind):
    if kind in ("llama", "mistral"):  # SentencePiece's, which opens a text with BOS and a space
        spelled = [f"<0x{byte:02X}>" for byte in range(256)]
        pieces = ["<unk>", "<s>", "</s>", *spelled, "▁", "▁a", *string.ascii_letters]
        numbers = {piece: index for index, piece in enumerate(pieces)}
        tokenizer = transformers.LlamaTokenizer(numbers, [("▁", "a")], add_bos_token=True)
        tokenizer.chat_template = _BRACKETS if kind == "llama" else None
        return tokenizer
    pieces = [END, "Ġa", *sorted(ByteLevel.alphabet())]
    numbers = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = transformers.GPT2Tokenizer(numbers, [("Ġ", "a")], pad_token=END)
    if kind in ("qwen2", "qwen3", "gemma2"):  # a turn ends in another token than EOS
        tokenizer.add_tokens([OPEN, CLOSE], special_tokens=True)
        tokenizer.add_tokens("<think>")
        tokenizer.chat_template = _TURNS
    return tokenizer


def _config(kind, tokenizer):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2}
    sizes |= {"vocab_size": len(tokenizer) + 3 * (kind == "qwen2")}  # spare rows, as Qwen has
    sizes |= dict.fromkeys(["bos_token_id", "eos_token_id"], tokenizer.eos_token_id)
    if kind != "mamba":
        sizes["num_attention_heads"] = 4
    if kind not in ("bloom", "mamba"):
        sizes["max_position_embeddings"] = 256
    grouped = {"intermediate_size": 24, "num_key_value_heads": 2, "head_dim": 8}
    own = {
        "gpt2": {"scale_attn_by_inverse_layer_idx": True},
        "mistral": grouped | {"sliding_window": 5},
        "gemma2": grouped
        | {
            "hidden_size": 24,
            "tie_word_embeddings": False,
            "sliding_window": 5,
            "final_logit_softcapping": 3.0,
        },
        "opt": {"ffn_dim": 24, "word_embed_proj_dim": 8},
        "bloom": {},
        "mamba": {"state_size": 2},
    }
    return transformers.AutoConfig.for_model(kind, **sizes | own.get(kind, grouped))


def save(kind, folder):
    tokenizer = _tokenizer(kind)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(_config(kind, tokenizer))
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.3 * torch.randn_like(weight)  # away from initial zeros and ones
    if kind == "qwen2":  # so many that some outputs stop early
        stops = tokenizer.convert_tokens_to_ids([END, CLOSE])
        model.generation_config.eos_token_id = [*stops, *range(100, 190, 5)]  # bytes past ASCII
    model.to(torch.bfloat16 if kind == "gemma2" else torch.float32).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
