"""The `question_generation` task."""

from functools import cached_property

from fairseq.tasks import register_task

from dorb_fairseq.corpora.answers import parse_question_line
from dorb_fairseq.corpora.tags import Tagger
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.tasks.base import PreparedTask
from dorb_fairseq.tasks.config import QuestionGenerationConfig
from dorb_fairseq.tasks.token_tags import TokenTags


@register_task("question_generation", dataclass=QuestionGenerationConfig)
class QuestionGenerationTask(PreparedTask):
    """Questions from a paragraph and an answer, from a folder made by `dorb prepare squad`."""

    name = "question_generation"
    _needs_spacy = False

    def supply_tags(self, from_spacy: bool) -> None:
        """A model calls this to have each batch carry its text and its tokens' tags."""
        if self.cfg.truncate_source:
            raise DorbError("--truncate-source could cut off the answer: prepare with --max-words")
        if from_spacy and not self.manifest.options["spacy_model"]:
            raise DorbError(
                f"{self.folder} has no part-of-speech or entity tags: prepare it with "
                "--spacy-model en_core_web_sm, or train with --pos-embed-dim 0 --ner-embed-dim 0"
            )
        self._needs_spacy |= from_spacy
        self.more_inputs = TokenTags(self.vocabulary, self.src_dict.pad(), self._needs_spacy)

    def read_typed(self, line: str) -> Example:
        """A line is a paragraph with `<answer>` and `</answer>` around the answer."""
        example = parse_question_line(line, self.manifest.options["max_words"])
        (tagged,) = self._tagger.tag([example]) if self._needs_spacy else [example]
        assert isinstance(tagged, Example)
        return tagged

    @cached_property
    def _tagger(self) -> Tagger:
        return Tagger(self.manifest.options["spacy_model"])
