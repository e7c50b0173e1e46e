"""What the user has asked `dorb tune` for."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dorb_fairseq.errors import DorbError
from dorb_fairseq.flags import flag_name
from dorb_fairseq.tuning.settings import Flags

# With any of these, the runs would not be what the verdict says.
_OURS = (
    *("save_dir", "finetune_from_model", "restore_file", "continue_once", "checkpoint_suffix"),
    *("no_save", "disable_validation", "stop_time_hours", "best_checkpoint_metric"),
    *("arch", "hf_model", "user_dir", "valid_subset", "max_len_a", "unkpen"),
    *("task", "source_lang", "target_lang", "bpe", "tokenizer", "sentencepiece_model"),
    *("hf_tokenizer", "vocabulary", "vocab_size"),
)


@dataclass(frozen=True)
class Job:
    model: str
    data: Path | None  # or else `prepare` names the tables
    prepare: Flags  # of `dorb prepare table`
    rewards: str
    keep: str | None
    lang: str | None
    decoding: Mapping[str, Any]  # the fields of `Beam` that were given
    seed: int
    minutes: float
    has_control: bool
    training: Flags  # any others, for `fairseq-train`
    out: Path
    given: Flags  # all of the above, as they repeat the run

    def __post_init__(self) -> None:
        for name in self.training.keys() & _OURS:
            raise DorbError(
                f"`dorb tune` sets {flag_name(name)} itself, or reads it from the model"
            )
        for name in self.prepare if self.data else ():
            raise DorbError(f"{flag_name(name)} is for a table, and --data is prepared already")
