"""Which files of a prepared folder `dorb prepare` wrote. It replaces those, and no others."""

import filecmp
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import convert

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import write_whole
from dorb_fairseq.prepared.manifest import FORMAT_VERSION, MANIFEST_FILE, Manifest

# What transformers saves for the tokenizers of T5, BART, mBART, Marian and their kin.
_TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model",
    "source.spm", "target.spm", "vocab.json", "merges.txt",
)  # fmt: skip


def list_files(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def own_files(folder: Path) -> list[str]:
    """The files that `dorb prepare` wrote there, if any. A symlink or its target never counts."""
    folder = folder.resolve()
    try:
        fields = json.loads((folder / MANIFEST_FILE).read_bytes())
        if not {"format_version", "splits"} <= set(fields):
            return []
        names = convert(fields.get("files") or _implied(convert(fields, Manifest)), list[str])
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return []
    paths = {name: folder / name for name in sorted(names)}
    return [
        name
        for name, path in paths.items()
        if path.is_file() and path.resolve() == path and path.is_relative_to(folder)
    ]


def require_replaceable(out: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
    own = {out / name for name in own_files(out)}
    if not own:
        raise DorbError(f"--out {out} exists and is not a prepared folder: name a new one")
    for path in inputs:
        if path.resolve() in own:
            raise DorbError(f"{path} is an input, and --out would replace it: name a new folder")
    if not overwrite:
        raise DorbError(f"--out {out} is already prepared: pass --overwrite to replace it")


def replace_own_files(new: Path, out: Path) -> None:
    """Moves the files of `new` into `out`. The user's files there are not even moved."""
    leaving, coming = set(own_files(out)), set(list_files(new))
    for name in sorted(coming - leaving):
        path = out / name
        is_in_the_way = path.exists() and not filecmp.cmp(path, new / name, shallow=False)
        if is_in_the_way or path.resolve() != path or path.parent.is_file():
            raise DorbError(
                f"{path} is needed, and what is there was not written by `dorb prepare`: "
                "move it, or name a new folder"
            )
    # If we crash below, readers reject this manifest, and the next --overwrite finds all our files.
    unfinished = {"format_version": FORMAT_VERSION, "splits": {}, "files": sorted(leaving | coming)}
    write_whole(out / MANIFEST_FILE, json.dumps(unfinished).encode())
    try:
        _move_in(new, out, leaving - coming)
    except KeyboardInterrupt:  # too late to keep the old files
        _move_in(new, out, leaving - coming)
        raise


def _move_in(new: Path, out: Path, outdated: Iterable[str]) -> None:
    for name in outdated:
        (out / name).unlink(missing_ok=True)
        with suppress(OSError):
            (out / name).parent.rmdir()  # only if that left it empty
    for name in sorted(list_files(new), key=lambda name: name == MANIFEST_FILE):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).replace(out / name)


def _implied(manifest: Manifest) -> list[str]:
    """The files of a folder made by 0.1.0, whose manifest does not list them.

    Not its planner, since nothing shows whether that is our copy or the user's only one.
    """
    langs = (manifest.source_lang, manifest.target_lang)
    dictionaries = [f"dict.{lang}.txt" for lang in langs]
    by_vocabulary = {
        "words": dictionaries,
        "pieces": [*dictionaries, "sentencepiece.model"],
        "pretrained": [f"tokenizer/{name}" for name in _TOKENIZER_FILES],
    }
    names = [MANIFEST_FILE, *by_vocabulary.get(manifest.vocabulary, [])]
    names += ["features.bin", "features.json"] if manifest.task == "captioning" else []
    for split, counts in manifest.splits.items():
        names += [f"{split}.examples.jsonl", f"{split}.examples.offsets"]
        for lang in langs if counts.references or split != "test" else langs[:1]:
            names += [f"{split}.{'-'.join(langs)}.{lang}.{kind}" for kind in ("bin", "idx")]
    return names
