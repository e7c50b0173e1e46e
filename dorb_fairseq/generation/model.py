"""Loads a fairseq checkpoint or a Hugging Face model, with its task and its way of decoding."""

import tempfile
from argparse import Namespace
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, tasks

from dorb_fairseq import register
from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.decoding.codec import TextCodec
from dorb_fairseq.errors import DorbError
from dorb_fairseq.launch.save_dir import read_checkpoint
from dorb_fairseq.models.config import HuggingFaceConfig
from dorb_fairseq.models.hf.blueprint import INPUTS, Blueprint
from dorb_fairseq.models.hf.causal import Causal
from dorb_fairseq.models.hf.export import beam_in
from dorb_fairseq.models.hf.seq2seq import Seq2Seq
from dorb_fairseq.prepared.manifest import (
    MANIFEST_FILE,
    Manifest,
    SplitCounts,
    read_manifest,
    write_manifest,
)
from dorb_fairseq.prepared.prompts import length_limit, vocabulary_for
from dorb_fairseq.pretrained import HUB_NAME, is_decoder_only, load_config
from dorb_fairseq.tasks.codec import build_codec


@dataclass(frozen=True)
class Model:
    network: Any
    task: Any
    beam: Beam  # as it was judged, or saved
    cfg: Any = None  # a checkpoint's

    def codec(self, lang: str | None) -> TextCodec:
        bpe, tokenizer = (self.cfg.bpe, self.cfg.tokenizer) if self.cfg else (None, None)
        return build_codec(self.task, bpe, tokenizer, lang)


def is_checkpoint(name: str) -> bool:
    """Or else it is a Hugging Face model's folder or hub name."""
    path = Path(name).expanduser()
    if not path.exists() and (path.suffix == ".pt" or not HUB_NAME.fullmatch(name)):
        raise DorbError(f"there is no checkpoint or model folder {path.absolute()}")
    return path.is_file()


def beam_of(cfg: Any) -> Beam:
    """How a checkpoint was judged, if one of our criteria made it. Or else fairseq's defaults."""
    return Beam(**{name: getattr(cfg.criterion, name, x) for name, x in asdict(Beam()).items()})


def load(name: str, data: Path | None, prefix: str | None = None, lang: str = "en") -> Model:
    """Without `data`, a checkpoint's task is set up on the folder that it was trained on.

    `prefix` and `lang` are for a Hugging Face model without `data`, which would hold them.
    """
    register()
    if data and not data.is_dir():
        raise DorbError(f"there is no folder {data.absolute()}")
    if prefix is not None and (data or is_checkpoint(name)):
        raise DorbError("--prefix has no effect, since the prepared folder holds the prefix")
    if is_checkpoint(name):
        return _load_checkpoint(Path(name).expanduser(), data, lang)
    if data:
        task = _prepared_task(data)
    else:
        stored = getattr(load_config(name), INPUTS, {})
        task = _task_of_tokenizer(
            name, stored | ({} if prefix is None else {"prefix": prefix}), lang
        )
    kind = Causal if is_decoder_only(name) else Seq2Seq
    network = kind.build_model(HuggingFaceConfig(hf_model=name), task)
    return Model(network, task, beam_in(network.network))


def _load_checkpoint(path: Path, data: Path | None, lang: str) -> Model:
    state = read_checkpoint(path)
    cfg, task = state["cfg"], None
    stored = getattr(cfg.model, "hf_blueprint", None)
    if data:
        cfg.task.data = str(data)
        if (data / MANIFEST_FILE).exists() and read_manifest(data).task != cfg.task._name:
            task = _prepared_task(data)  # the checkpoint's record of its vocabulary must still fit
    elif not Path(trained_on := str(getattr(cfg.task, "data", "")).partition(":")[0]).is_dir():
        if not stored or cfg.task._name != "text_to_text":
            raise DorbError(
                f"{path} needs the vocabulary in {trained_on}: name that folder as --data"
            )
        blueprint = Blueprint.from_json(stored)
        task = _task_of_tokenizer(blueprint.name, blueprint.inputs, lang)
    (network,), cfg, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(path)], task=task, state=state
    )
    return Model(network, task, beam_of(cfg), cfg)


def _prepared_task(folder: Path) -> Any:
    from_other_flags = {"dataset_impl": None, "required_seq_len_multiple": 1}
    flags = Namespace(task=read_manifest(folder).task, data=str(folder), **from_other_flags)
    return tasks.setup_task(flags)


def _task_of_tokenizer(name: str, options: dict[str, Any], lang: str) -> Any:
    """On a prepared folder without inputs, which is needed only until the task has read it."""
    options = {"tokenizer": name, "prefix": "", "spellings": {}} | options
    vocabulary = vocabulary_for(name)
    options["cut_at"] = length_limit(name, vocabulary, options.get("cut_at"))
    splits = {"train": SplitCounts()}
    with tempfile.TemporaryDirectory() as scratch:
        vocabulary.save(folder := Path(scratch), ())
        manifest = Manifest(
            "text_to_text", "source", lang, splits, vocabulary.kind, options, keeps_spacing=True
        )
        write_manifest(folder, manifest)
        return _prepared_task(folder)
