"""Loads a Hugging Face model by hub name or folder, or says in one line why it cannot."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata, util
from logging import WARNING, getLogger
from pathlib import Path
from typing import Any

from dorb_fairseq.errors import DorbError

HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")  # `model` or `owner/model`

SEQ2SEQ, CAUSAL = "AutoModelForSeq2SeqLM", "AutoModelForCausalLM"

_KINDS = {
    "AutoModel": "a text model with all its weights",
    "AutoModelForQuestionAnswering": "an extractive question-answering model",
    SEQ2SEQ: "an encoder-decoder text model, such as T5, BART or Marian",
    CAUSAL: "a decoder-only text model, such as GPT-2 or Llama",
    "AutoModelForSequenceClassification": "a trained text classifier",
}
_SHOWN_CHARACTERS = 300
_NO_LIMIT = 100_000  # for a model with relative positions
# On a GPU, transformers would download kernels and swap them in for torch's layers. Those for eval
# mode, in which we take the policy gradient, need have no backward pass. A model's config can
# name an attention kernel too.
_NO_KERNELS = {"use_kernels": False, "attn_implementation": None}

# Each library's extra and oldest version, as in pyproject.toml. pip holds to them only when asked
# for the extra, and transformers 5.0 silently gives wrong logits and language tags.
LIBRARIES = {"transformers": ("hf", "5.17"), "peft": ("lora", "0.18")}


def load_pretrained(
    auto_class: str, name: str, *, allow_slow_tokenizer: bool = False, **kwargs: Any
) -> tuple[Any, Any]:
    """A fast tokenizer and a frozen model in eval mode, in float32.

    `auto_class` is a class of transformers, such as `AutoModel`, and `kwargs` go to its
    `from_pretrained`. Torch's random state is left as it was.
    """
    model = load_model(auto_class, name, **kwargs).requires_grad_(False)
    tokenizer = load_tokenizer(name)
    if not (tokenizer.is_fast or allow_slow_tokenizer):
        raise DorbError(f"{name} has no fast tokenizer, which is needed to align tokens with text")
    return tokenizer, model


def load_tokenizer(name: str, **options: Any) -> Any:
    transformers = import_transformers(name)
    with quiet_transformers(), _explained(f"the tokenizer of {name} did not load"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            _locate(name, "tokenizer_config.json"), trust_remote_code=False, **options
        )
    # Without its files, transformers makes up a tokenizer to which every word is unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise DorbError(f"{name} has no tokenizer: save the model's tokenizer in the same folder")
    return tokenizer


def load_config(name: str) -> Any:
    transformers, source = import_transformers(name), _locate(name)
    with quiet_transformers(), _explained(f"the model {name} did not load"):
        return transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)


def is_decoder_only(name: str) -> bool:
    """False for a tokenizer without a model. BERT's kin can be built as decoders, but are none."""
    transformers = import_transformers(name)
    try:
        config = load_config(name)
    except DorbError:
        return False
    return (
        not config.is_encoder_decoder
        and type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
    )


def positions_of(config: Any) -> int:
    text = config if config.is_encoder_decoder else config.get_text_config()
    return getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", _NO_LIMIT)


def stop_tokens(*owners: Any) -> set[int]:
    """Of configs and tokenizers, each of which names one, several or none."""
    named = (getattr(owner, "eos_token_id", None) for owner in owners)
    return {x for own in named for x in (own if isinstance(own, list) else [own]) if x is not None}


def load_image_model(name: str) -> tuple[Any, Any]:
    """An image processor and a frozen float32 model in eval mode."""
    model = load_model("AutoModel", name, "an image model with all its weights")
    model.requires_grad_(False)
    with quiet_transformers(), _explained(f"the image processor of {name} did not load"):
        # At the top of transformers 5.17, this name asks for torchvision, which it does not need.
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        return AutoImageProcessor.from_pretrained(_locate(name), trust_remote_code=False), model


def import_transformers(name: str) -> Any:
    return import_extra("transformers", f"the model {name}")


def load_model(auto_class: str, name: str, kind: str | None = None, **kwargs: Any) -> Any:
    """In float32 and eval mode. `kind` says what was wanted, should this be something else."""
    import torch

    transformers, source = import_transformers(name), _locate(name)
    kind = kind or _KINDS.get(auto_class, f"a model for {auto_class}")
    with torch.random.fork_rng(devices=[]), quiet_transformers():
        with _explained(f"the model {name} did not load"):
            config = load_config(name)
            loader = getattr(transformers, auto_class)
            is_other_arch = auto_class == CAUSAL and config.is_encoder_decoder
            if is_other_arch or type(config) not in loader._model_mapping:
                is_other_arch |= auto_class == SEQ2SEQ and is_decoder_only(name)
                arch = "hf_seq2seq" if config.is_encoder_decoder else "hf_causal"
                advice = f", which takes --arch {arch}" if is_other_arch else ""
                raise DorbError(f"{name} is not {kind}: its type is {config.model_type}{advice}")
            # Cast later, the constants of a model that was saved in bfloat16 would stay rounded.
            kwargs = _NO_KERNELS | {"dtype": torch.float32} | kwargs
            model, report = loader.from_pretrained(
                source, trust_remote_code=False, output_loading_info=True, **kwargs
            )
        # A bare encoder's pooler is often left out, and feeds only a classifier.
        spare = ("pooler.",) if auto_class == "AutoModel" else ()
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith(spare)):
            saved_as = f"it was saved as {config.architectures[0]}" if config.architectures else ""
            raise DorbError(
                f"{name} is not {kind}: {saved_as or 'it is incomplete'}, "
                f"and has no weights for {missing[0]}"
            )
    return model.float().eval()


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides transformers' load reports and progress bars, but not the hub's download bars."""
    from transformers.utils import logging

    verbosity, has_bars = logging.get_verbosity(), logging._tqdm_active
    logging.set_verbosity_error()
    for client in ("httpx", "httpx2"):  # under fairseq, each request to the hub would be logged
        getLogger(client).setLevel(WARNING)
    logging._tqdm_active = False  # `disable_progress_bar` would hide a long download too
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging._tqdm_active = has_bars


def portable_name(name: str) -> str:
    """A hub or package name as it is, and a folder as a path that holds from any other folder."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.is_dir() else name


def _locate(name: str, other_config: str = "config.json") -> str:
    path = Path(name).expanduser()
    if path.is_dir():
        if not any((path / config).is_file() for config in ("config.json", other_config)):
            raise DorbError(f"{name} is not a Hugging Face model's folder: it has no config.json")
        return str(path)
    if path.exists():
        raise DorbError(f"{name} is a file: name the Hugging Face model's folder")
    if not HUB_NAME.fullmatch(name):
        raise DorbError(f"there is no model folder {path.resolve()}")
    return name


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except DorbError:
        raise
    except Exception as error:  # Each weight format and hub client has errors of its own.
        reason = " ".join(str(error).split())[:_SHOWN_CHARACTERS] or type(error).__name__
        raise DorbError(f"{failure} (give a hub name or a folder): {reason}") from error


def import_extra(library: str, needed_by: str) -> Any:
    """Imports a library of the `hf` or `lora` extra, or says in one line why it cannot."""
    extra, oldest = LIBRARIES[library]
    install = f"pip install 'dorb-fairseq[{extra}]'"
    if util.find_spec(library) is None or not any(metadata.distributions(name=library)):
        raise DorbError(f"{needed_by} needs the {extra} extra: {install}")
    from packaging.version import Version  # comes with either library

    if Version(version := metadata.version(library)) < Version(oldest):
        raise DorbError(f"{needed_by} needs {library} {oldest} or later, not {version}: {install}")
    try:
        return importlib.import_module(library)
    except (ImportError, OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise DorbError(
            f"{library} {version} is installed but fails to import: {reason}"
        ) from error
