"""Loads a Hugging Face model by hub name or folder, or says in one line why it cannot."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dorb_fairseq.errors import DorbError

HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")  # `model` or `owner/model`

_KINDS = {
    "AutoModel": "a text model with all its weights",
    "AutoModelForQuestionAnswering": "an extractive question-answering model",
    "AutoModelForSequenceClassification": "a trained text classifier",
}
_SHOWN_CHARACTERS = 300


def load_pretrained(
    auto_class: str, name: str, *, allow_slow_tokenizer: bool = False, **kwargs: Any
) -> tuple[Any, Any]:
    """A fast tokenizer and a frozen model in eval mode, in float32.

    `auto_class` is a class of transformers, such as `AutoModel`, and `kwargs` go to its
    `from_pretrained`. Torch's random state is left as it was.
    """
    transformers = _import_transformers(name)
    model = _load_model(transformers, auto_class, name, _KINDS.get(auto_class), **kwargs)
    with quiet_transformers(), _explained(f"the tokenizer of {name} did not load"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            _locate(name), trust_remote_code=False
        )
    # Without its files, transformers makes up a tokenizer to which every word is unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise DorbError(f"{name} has no tokenizer: save the model's tokenizer in the same folder")
    if not (tokenizer.is_fast or allow_slow_tokenizer):
        raise DorbError(f"{name} has no fast tokenizer, which is needed to align tokens with text")
    return tokenizer, model


def load_image_model(name: str) -> tuple[Any, Any]:
    """An image processor and a frozen float32 model in eval mode."""
    transformers = _import_transformers(name)
    model = _load_model(transformers, "AutoModel", name, "an image model with all its weights")
    with quiet_transformers(), _explained(f"the image processor of {name} did not load"):
        load = transformers.AutoImageProcessor.from_pretrained
        return load(_locate(name), trust_remote_code=False), model


def _import_transformers(name: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise DorbError(
            f"the model {name} needs the hf extra: pip install 'dorb-fairseq[hf]'"
        ) from error
    return transformers


def _load_model(
    transformers: Any, auto_class: str, name: str, kind: str | None, **kwargs: Any
) -> Any:
    import torch

    source = _locate(name)
    kind = kind or f"a model for {auto_class}"
    with torch.random.fork_rng(devices=[]), quiet_transformers():
        with _explained(f"the model {name} did not load"):
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            loader = getattr(transformers, auto_class)
            if type(config) not in loader._model_mapping:
                raise DorbError(f"{name} is not {kind}: its type is {config.model_type}")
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
    return model.float().requires_grad_(False).eval()


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Holds back its load reports and progress bars, but not the hub's download bars."""
    from transformers.utils import logging

    verbosity, has_bars = logging.get_verbosity(), logging._tqdm_active
    logging.set_verbosity_error()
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


def _locate(name: str) -> str:
    path = Path(name).expanduser()
    if path.is_dir():
        if not (path / "config.json").is_file():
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
