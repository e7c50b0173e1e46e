"""A checkpoint as a folder that `from_pretrained` loads without this package."""

import argparse
import copy
import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import staged_folder
from dorb_fairseq.models.hf import lora
from dorb_fairseq.models.hf.blueprint import FINGERPRINT, INPUTS, Blueprint
from dorb_fairseq.prepared.manifest import MANIFEST_FILE, read_manifest
from dorb_fairseq.prepared.prompts import PromptVocabulary
from dorb_fairseq.prepared.tokenizer import TOKENIZER_FOLDER, TokenizerVocabulary
from dorb_fairseq.pretrained import (
    LIBRARIES,
    import_transformers,
    positions_of,
    quiet_transformers,
    stop_tokens,
)

_CARD = """\
---
library_name: transformers
---
Fine-tuned with dorb_fairseq. It needs transformers {oldest} or later.

```python
from transformers import {auto_class}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(folder)
model = {auto_class}.from_pretrained(folder)
{inputs}
output = model.generate(**inputs)[0{start}]
print(tokenizer.decode(output, skip_special_tokens=True))
```
{markers}"""
_PLAIN_INPUTS = 'inputs = tokenizer({prefix!a} + text, return_tensors="pt", truncation=True)'
_CHAT_INPUTS = """\
chat = [{{"role": "user", "content": {prefix!a} + text}}]
inputs = tokenizer.apply_chat_template(
    chat, add_generation_prompt=True, enable_thinking=False, return_tensors="pt"
)"""


def export(
    checkpoint: Path, out: Path, beam: Beam, tokenizer: str | None = None, notes: str = ""
) -> str:
    """Merges any adapters. `notes` end the card. Returns the prefix that inputs need."""
    with staged_folder(out, _require_new) as folder:
        blueprint, data, weights = _read(checkpoint)
        saved = data / TOKENIZER_FOLDER
        tokenizer = tokenizer or (str(saved) if saved.is_dir() else blueprint.name)
        vocabulary = (PromptVocabulary if blueprint.is_causal else TokenizerVocabulary)(tokenizer)
        blueprint.check_vocabulary(vocabulary, f"the tokenizer of {tokenizer}")

        network = blueprint.build()
        weights.pop(FINGERPRINT, None)
        network.load_state_dict({key.removeprefix("network."): x for key, x in weights.items()})
        network.config.tie_word_embeddings = blueprint.has_tied_output
        if blueprint.is_causal:  # as in training, an output has the positions that no prompt takes
            room = positions_of(network.config) - (blueprint.cut_at or 0)
            beam = replace(beam, max_len_b=min(beam.max_len_b, room))
        network.generation_config = _generation_config(network, vocabulary, blueprint.name, beam)
        network.config.update({INPUTS: blueprint.inputs})
        network.config.task_specific_params = None  # the starting model's prefixes and beams
        _tokenize_as_trained(vocabulary, blueprint, data)
        with quiet_transformers():
            network.save_pretrained(folder)
            vocabulary.tokenizer.save_pretrained(folder)
        _make_ordinary(vocabulary.added_text, folder)
        (folder / "README.md").write_text(_card(blueprint, vocabulary) + notes, encoding="utf-8")
        for weights_file in folder.glob("*.safetensors"):  # or only their owner could read them
            shutil.copymode(folder / "README.md", weights_file)
    return blueprint.prefix


def _tokenize_as_trained(vocabulary: TokenizerVocabulary, blueprint: Blueprint, data: Path) -> None:
    if blueprint.cut_at:
        vocabulary.tokenizer.model_max_length = blueprint.cut_at
    # A "</s>" in an input is then text. But a prompt needs its template's special tokens.
    if vocabulary.splits_controls and not (blueprint.is_causal or _is_flattened(data)):
        vocabulary.tokenizer.init_kwargs["split_special_tokens"] = True
        vocabulary.tokenizer.split_special_tokens = True


def _require_new(out: Path) -> None:
    raise DorbError(f"--out {out} exists: name a new folder")


def _read(checkpoint: Path) -> tuple[Blueprint, Path, lora.Weights]:
    """The model's blueprint, its prepared folder, and its weights without adapters."""
    if not checkpoint.is_file():
        raise DorbError(f"there is no checkpoint file {checkpoint}")
    try:
        state = torch.load(checkpoint, map_location="cpu")
        model, task = (_as_dict(state["cfg"][part]) for part in ("model", "task"))
    except Exception as error:  # torch, pickle and zip each have errors of their own
        raise DorbError(f"{checkpoint} is not a fairseq checkpoint, or is damaged") from error
    if not model.get("hf_blueprint"):
        raise DorbError(
            f"{checkpoint} is of --arch {model['_name']}; only hf_seq2seq and hf_causal export"
        )
    blueprint = Blueprint.from_json(model["hf_blueprint"])
    return blueprint, Path(task["data"]), lora.merged(state["model"])


def _as_dict(flags: Any) -> Any:
    return vars(flags) if isinstance(flags, argparse.Namespace) else flags


def beam_in(network: Any) -> Beam:
    """From its `GenerationConfig`, whose lengths count EOS, and in older names the start too."""
    config = copy.copy(network.generation_config)
    if not network.config.is_encoder_decoder:  # there the start is a whole prompt
        config.max_length = config.min_length = None
    longest = config.max_new_tokens or (config.max_length or Beam.max_len_b + 2) - 1
    return Beam(
        beam=config.num_beams or 1,
        lenpen=Beam.lenpen if config.length_penalty is None else config.length_penalty,
        min_len=max(config.min_new_tokens or (config.min_length or 0) - 1, 1),
        max_len_b=max(longest - 1, 1),
        no_repeat_ngram_size=config.no_repeat_ngram_size or 0,
    )


def _generation_config(network: Any, vocabulary: TokenizerVocabulary, name: str, beam: Beam) -> Any:
    """Decoding as training scored it, in place of the starting model's settings."""
    search = {"num_beams": beam.beam, "length_penalty": beam.lenpen, "early_stopping": True}
    size = network.get_input_embeddings().num_embeddings
    banned = [x for x in (vocabulary.pad, *range(len(vocabulary), size)) if x < size]
    if network.config.is_encoder_decoder:
        tokens = {
            "decoder_start_token_id": network.config.decoder_start_token_id,
            "forced_bos_token_id": next(iter(vocabulary.opening), None),
            "eos_token_id": vocabulary.eos,
            "pad_token_id": vocabulary.pad,
        }
    else:
        stops = {vocabulary.eos} | stop_tokens(network.config, vocabulary.tokenizer)
        tokens = {"eos_token_id": sorted(stops), "pad_token_id": vocabulary.eos}
    return import_transformers(name).GenerationConfig(
        **tokens,
        forced_eos_token_id=vocabulary.eos,
        suppress_tokens=banned or None,
        min_new_tokens=max(beam.min_len, 1),
        max_new_tokens=beam.max_len_b + 1,
        no_repeat_ngram_size=beam.no_repeat_ngram_size or None,
        **(search if beam.beam > 1 else {}),
    )


def _make_ordinary(tokens: set[str], folder: Path) -> None:
    """Saves these as tokens that `skip_special_tokens` keeps, since training scored them as text.

    transformers has no call for it.
    """
    for path in filter(Path.exists, (folder / "tokenizer.json", folder / "tokenizer_config.json")):
        saved = json.loads(path.read_bytes())
        for token in (
            *saved.get("added_tokens", ()),
            *saved.get("added_tokens_decoder", {}).values(),
        ):
            token["special"] = token["content"] not in tokens
        for key, value in saved.items():
            if key.endswith("_token") and isinstance(value, str) and value in tokens:
                saved[key] = None
            elif key.endswith("_special_tokens") and isinstance(value, list):
                saved[key] = [token for token in value if token not in tokens]
            elif key == "extra_ids":  # or T5 would make them special again
                saved[key] = 0
        path.write_text(json.dumps(saved, ensure_ascii=False, indent=2), encoding="utf-8")


def _is_flattened(data: Path) -> bool:
    """Whether version 0.1 prepared the folder. That version read a text's <mask> as the token."""
    return (data / MANIFEST_FILE).is_file() and not read_manifest(data).keeps_spacing


def _card(blueprint: Blueprint, vocabulary: TokenizerVocabulary) -> str:
    spellings = blueprint.spellings.items()
    rows = [f"- `{marker}` as `{text}`\n" for marker, text in spellings if text.strip()]
    markers = (
        "".join(["\nInputs spell the task's markers in plain text:\n\n", *rows]) if rows else ""
    )
    prefix = f"{blueprint.prefix} " if blueprint.prefix else ""
    is_chat = isinstance(vocabulary, PromptVocabulary) and vocabulary.has_template
    return _CARD.format(
        oldest=LIBRARIES["transformers"][1],
        auto_class=blueprint.auto_class,
        inputs=(_CHAT_INPUTS if is_chat else _PLAIN_INPUTS).format(prefix=prefix),
        start=', inputs["input_ids"].size(1) :' if blueprint.is_causal else "",
        markers=markers,
    )
