"""The options of every task that reads a prepared folder, and of the scorers."""

from dataclasses import dataclass, field
from typing import Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.tasks.translation import TranslationConfig
from omegaconf import II

from dorb_fairseq.flags import flag, with_default


@dataclass
class PreparedConfig(TranslationConfig):
    data: Optional[str] = field(default=None, metadata={"help": "a folder made by `dorb prepare`"})
    post_process: Optional[str] = II("common_eval.post_process")
    max_output_length: Optional[int] = flag(
        None, "the most tokens of a sample in RL; each task has its own default", 1
    )


@dataclass
class QuestionGenerationConfig(PreparedConfig):
    max_output_length: Optional[int] = with_default(PreparedConfig, "max_output_length", 50)


@dataclass
class CaptioningConfig(PreparedConfig):
    max_output_length: Optional[int] = with_default(PreparedConfig, "max_output_length", 30)
    shuffle_images: bool = flag(False, "show each input another's image, for a floor of the scores")


@dataclass
class ScorerConfig(FairseqDataclass):
    scoring_protocol: Optional[str] = field(
        default=None, metadata={"help": "score as webnlg2017, coco, squad or cnndm does"}
    )
    scoring_lang: Optional[str] = field(
        default=None, metadata={"help": "language of the outputs; by default the task's"}
    )
    scoring_options: str = flag("", "the metric's options, such as model=DIR:device=cpu")
    target_lang: Optional[str] = II("task.target_lang")
    data: Optional[str] = II("task.data")
