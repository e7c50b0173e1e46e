"""A model's inputs as a fairseq dataset: a split of its data, or a user's own texts."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.generation.model import Model
from dorb_fairseq.tasks.base import PreparedTask
from dorb_fairseq.tasks.captioning import CaptioningTask
from dorb_fairseq.tasks.detokenizer import find_style, real_symbols
from dorb_fairseq.tasks.text import TextToTextTask
from dorb_fairseq.text.lines import to_one_line


def of_split(model: Model, split: str) -> Any:
    task = model.task
    try:
        task.load_dataset(split)
    except FileNotFoundError as error:
        raise DorbError(f"--data has no split {split!r}") from error
    dataset = task.dataset(split)
    if isinstance(task, PreparedTask) and len(dataset) > task.manifest.splits[split].inputs:
        raise DorbError(f"{split} repeats each input for its references: give them as --input")
    return dataset


def of_texts(model: Model, examples: Sequence[Example], pieces: Path | None) -> Any:
    """`pieces` is a SentencePiece model, for a stock checkpoint that names none."""
    task, sources = model.task, [example.source for example in examples]
    if task.source_dictionary is None or isinstance(task, CaptioningTask):
        raise DorbError("this model does not read text: give its inputs as --data and --split")
    if not isinstance(task, PreparedTask):
        tokens = task.get_interactive_tokens_and_lengths(sources, _encoder(model, sources, pieces))
    elif pieces:
        raise DorbError("--sentencepiece-model has no effect, since this model has its vocabulary")
    elif isinstance(task, TextToTextTask):  # whose sources keep their spacing and turns
        tokens = task.tokens_of([replace(x, references=[]) for x in examples])
    else:
        tokens = task.get_interactive_tokens_and_lengths(list(map(to_one_line, sources)), str)
    return task.build_dataset_for_inference(*tokens)


def _encoder(model: Model, sources: Sequence[str], pieces: Path | None) -> Callable[[str], str]:
    """From a text to the words of a stock dictionary."""
    flags = model.cfg.bpe
    if pieces:
        flags = Namespace(bpe="sentencepiece", sentencepiece_model=str(pieces))
    try:
        bpe = model.task.build_bpe(flags)
    except OSError as error:
        raise DorbError(f"the model that splits text into pieces did not load: {error}") from error
    dictionary = model.task.source_dictionary
    style = find_style(real_symbols(dictionary))
    words = [word for source in sources for word in source.split()]
    if style and not bpe and sum(word in dictionary for word in words) < 0.99 * len(words):
        raise DorbError(
            f"the model reads {style.name} pieces, and its checkpoint does not say how to make "
            "them: pass --sentencepiece-model, or split the input as the training data was"
        )
    steps = list(filter(None, [model.task.build_tokenizer(model.cfg.tokenizer), bpe]))

    def encode(text: str) -> str:
        for step in steps:
            text = step.encode(text)
        return text

    return encode
