"""What `dorb tune` needs to know of the starting model, read from its files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from torch import Tensor

from dorb_fairseq import register
from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.generation.model import beam_of, is_checkpoint
from dorb_fairseq.launch.save_dir import read_checkpoint
from dorb_fairseq.models.hf.blueprint import INPUTS, Blueprint
from dorb_fairseq.models.hf.export import beam_in
from dorb_fairseq.prepared.manifest import MANIFEST_FILE
from dorb_fairseq.prepared.pieces import MODEL_FILE
from dorb_fairseq.pretrained import CAUSAL, SEQ2SEQ, is_decoder_only, load_model, portable_name
from dorb_fairseq.tuning.settings import Flags, from_values
from dorb_fairseq.tuning.stored_flags import flags_for, flat

_RATE_FOR_ITS_SCALE = 0.3


@dataclass(frozen=True)
class Start:
    name: str
    is_checkpoint: bool
    is_pretrained: bool  # of Hugging Face's kind, in either form
    model_flags: Flags  # for `fairseq-train`
    weights: int
    rate: float  # a first guess
    beam: Beam
    vocabulary: Flags  # with which `dorb prepare` makes data for it; empty if nothing does
    task_flags: Flags = field(default_factory=dict)  # for a stock `data-bin`


def read_start(name: str) -> Start:
    register()
    if is_checkpoint(name):
        return _from_checkpoint(Path(name).expanduser().absolute())
    arch, auto_class = ("hf_causal", CAUSAL) if is_decoder_only(name) else ("hf_seq2seq", SEQ2SEQ)
    network, name = load_model(auto_class, name), portable_name(name)
    weights = dict(network.named_parameters())
    return Start(
        name,
        is_checkpoint=False,
        is_pretrained=True,
        model_flags=from_values({"arch": arch, "hf_model": name}),
        weights=sum(x.numel() for x in weights.values()),
        rate=guess_rate(weights),
        beam=beam_in(network),
        vocabulary=_of_tokenizer(name, getattr(network.config, INPUTS, {})),
    )


def guess_rate(weights: Mapping[str, Tensor]) -> float:
    """Adam moves each weight by about the rate, so a layer's output moves with its inputs' number.

    The factor fits the best rates of the models in docs/results.md to within three times.
    """
    scales = [
        float(x.detach().float().square().mean().sqrt()) / x[0].numel()
        for name, x in weights.items()
        if x.ndim > 1 and x.is_floating_point() and "embed" not in name and ".lora_" not in name
    ]
    return float(f"{_RATE_FOR_ITS_SCALE * median(filter(None, scales)):.1g}")


def _from_checkpoint(path: Path) -> Start:
    state = read_checkpoint(path)
    cfg, weights = state["cfg"], state["model"]
    model, task = flat(cfg.model), flat(cfg.task)
    smoothing = flat(cfg.criterion).get("label_smoothing") or None
    model_flags = flags_for("arch", model, path) | from_values(
        {"finetune_from_model": path, "label_smoothing": smoothing}
    )
    task_flags = flags_for("task", task, path)
    for part in filter(cfg.get, ("bpe", "tokenizer")):
        task_flags |= flags_for(part, flat(cfg[part]), path)
    folder, vocabulary = Path(str(task.get("data"))), {}
    if text := model.get("hf_blueprint"):
        blueprint = Blueprint.from_json(text)
        vocabulary = _of_tokenizer(blueprint.name, blueprint.inputs)
        model_flags["hf_model"] = [blueprint.name]
    elif (folder / MANIFEST_FILE).is_file() and (folder / MODEL_FILE).is_file():
        vocabulary = from_values({"sentencepiece_model": folder.absolute() / MODEL_FILE})
    return Start(
        str(path),
        is_checkpoint=True,
        is_pretrained=bool(text),
        model_flags=model_flags,
        weights=sum({x.data_ptr(): x.numel() for x in weights.values()}.values()),
        rate=guess_rate(weights),
        beam=beam_of(cfg),
        vocabulary=vocabulary,
        task_flags=task_flags,
    )


def _of_tokenizer(name: str, inputs: Mapping[str, Any]) -> Flags:
    prefix, longest = inputs.get("prefix") or None, inputs.get("cut_at")
    return from_values({"hf_tokenizer": name, "prefix": prefix, "max_length": longest})
