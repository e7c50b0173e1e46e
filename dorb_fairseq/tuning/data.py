"""The data of a `dorb tune`: a table that it prepares, a prepared folder, or a stock `data-bin`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dorb_fairseq.corpora.table_files import saved_splits
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.references import read_split
from dorb_fairseq.example import Example
from dorb_fairseq.generation.inputs import of_split
from dorb_fairseq.generation.model import load
from dorb_fairseq.prepared.manifest import MANIFEST_FILE, read_manifest
from dorb_fairseq.tuning.job import Job
from dorb_fairseq.tuning.settings import Flags, from_values, to_words
from dorb_fairseq.tuning.start import Start
from dorb_fairseq.tuning.workshop import Workshop


@dataclass(frozen=True)
class Data:
    folder: Path
    flags: Flags  # of the task that reads it
    lang: str
    has_references: bool
    valid_inputs: int
    test: Sequence[Example]


def open_data(job: Job, start: Start, workshop: Workshop) -> Data:
    folder = job.data or _prepare(job, start, workshop)
    if not folder.is_dir():
        raise DorbError(f"there is no folder {folder}")
    lang = from_values({"reward_lang": job.data and job.lang})
    if (folder / MANIFEST_FILE).exists() or not start.is_checkpoint:
        manifest = read_manifest(folder)
        if "test" not in manifest.splits:
            raise DorbError(f"the verdict needs a test split, and {folder} has none")
        is_same_task = start.task_flags.get("task") == [manifest.task]
        return Data(
            folder,
            (start.task_flags if is_same_task and job.data else {"task": [manifest.task]}) | lang,
            job.lang or manifest.target_lang,
            manifest.splits["train"].references > 0,
            manifest.splits["valid"].inputs,
            read_split(folder, "test"),
        )
    # As training reads them, so that outputs and references are joined from pieces in one way.
    model = load(start.name, folder)
    codec, (valid, test) = model.codec(job.lang), (of_split(model, x) for x in ("valid", "test"))
    examples = [codec.examples(test.collater([test[row]]))[0] for row in range(len(test))]
    workshop.say("The references are decoded from the data-bin, so they keep its preprocessing.")
    return Data(folder, start.task_flags | lang, codec.lang, True, len(valid), examples)


def _prepare(job: Job, start: Start, workshop: Workshop) -> Path:
    if not start.vocabulary:
        raise DorbError(
            f"nothing tells how to split a table's text for {start.name}: "
            "give the data in its vocabulary as --data"
        )
    flags = start.vocabulary | job.prepare | from_values({"lang": job.lang})
    given = {*flags, *(split for path in flags["train"] for split in saved_splits(Path(path)))}
    if "valid" in given and "test" not in given:
        flags.setdefault("test_share", ["auto"])
    if not {"valid", "test"} <= given or flags.keys() & {"valid_share", "test_share"}:
        flags["seed"] = [str(job.seed)]
    folder = workshop.out / "data"
    workshop.run("data", ["dorb", "prepare", "table", *to_words(flags), "--out", str(folder)])
    for line in workshop.log("data").splitlines()[:-1]:  # its counts, and what it cut or left out
        workshop.say(line)
    return folder
