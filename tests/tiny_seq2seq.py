"""Tiny encoder-decoders of transformers, with random weights and tokenizers of their own kinds."""

import io
import json
import string

import sentencepiece
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from tests import toy

_SIZES = {"d_model": 16, "max_position_embeddings": 96, "init_std": 0.3} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 24))
}
_CHARACTERS = string.ascii_letters + string.digits + ".,:?()[]/"  # as T5, it has no < or {


def _t5_tokenizer(folder):
    pieces = ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in toy.WORDS), *_CHARACTERS]
    return transformers.T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=2)


def _bart_tokenizer(folder):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "Ġa", *sorted(ByteLevel.alphabet()), "<mask>"]
    numbers = {piece: index for index, piece in enumerate(pieces)}
    return transformers.BartTokenizer(vocab=numbers, merges=[("Ġ", "a")])


def _marian_tokenizer(folder):
    """Its target side is split into letters, and its source side into words."""
    pieces = ["</s>", "<unk>"]
    for side, kind in (("source", "word"), ("target", "char")):
        model, texts = io.BytesIO(), iter([*toy.WORDS, _CHARACTERS])
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=texts,
            model_writer=model,
            model_type=kind,
            hard_vocab_limit=False,
            character_coverage=1,
            minloglevel=2,
        )
        (folder / f"{side}.spm").write_bytes(model.getvalue())
        learned = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        pieces += learned.id_to_piece(list(range(3, len(learned))))
    numbers = {piece: index for index, piece in enumerate(dict.fromkeys([*pieces, "<pad>"]))}
    (folder / "vocab.json").write_text(json.dumps(numbers))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    return transformers.MarianTokenizer(*files, source_lang="en")


def _mbart_tokenizer(folder, kind=None):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in toy.WORDS)]
    make = kind or transformers.MBart50Tokenizer
    return make([(piece, -1.0) for piece in [*pieces, *_CHARACTERS]])


def _nllb_tokenizer(folder):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁a", *_CHARACTERS]
    numbers = {piece: index for index, piece in enumerate(pieces)}
    return transformers.NllbTokenizer(vocab=numbers, merges=[("▁", "a")])


_TOKENIZERS = {
    "bart": _bart_tokenizer,
    "marian": _marian_tokenizer,
    "mbart25": lambda folder: _mbart_tokenizer(folder, transformers.MBartTokenizer),
    "mbart50": _mbart_tokenizer,
    "nllb": _nllb_tokenizer,
}


def _config(kind, tokenizer):
    size, pad, eos = len(tokenizer), tokenizer.pad_token_id, tokenizer.eos_token_id
    ids = {"pad_token_id": pad, "eos_token_id": eos, "decoder_start_token_id": pad}
    if kind in ("t5", "flan"):
        flan = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
        sizes = {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 2, "num_heads": 3}
        near = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
        more = flan if kind == "flan" else {}
        return transformers.T5Config(vocab_size=size + 3, **ids, **sizes, **near, **more)
    if kind == "bart":  # as bart-large-cnn, it has no row for <mask>
        return transformers.BartConfig(vocab_size=size - 1, **_SIZES)
    if kind in ("mbart25", "mbart50", "nllb"):
        config = transformers.M2M100Config if kind == "nllb" else transformers.MBartConfig
        return config(vocab_size=size, scale_embedding=True, decoder_start_token_id=eos, **_SIZES)
    config = transformers.MarianConfig if kind == "marian" else transformers.PegasusConfig
    return config(vocab_size=size, scale_embedding=True, forced_eos_token_id=eos, **ids, **_SIZES)


def save(kind, folder):
    """`kind` is t5, flan, bart or marian; or, with no tuned path, pegasus, mbart50 or nllb."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = _TOKENIZERS.get(kind, _t5_tokenizer)(folder)
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(_config(kind, tokenizer))
    if kind == "flan":
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight))
    with torch.no_grad():
        for weight in (*model.parameters(), getattr(model, "final_logits_bias", torch.empty(0))):
            if weight.requires_grad or not isinstance(weight, torch.nn.Parameter):
                weight += 0.2 * torch.randn_like(weight)  # away from initial zeros and ones
    model.save_pretrained(folder)
    tokenizer.model_max_length = 96
    tokenizer.save_pretrained(folder)
    return folder
