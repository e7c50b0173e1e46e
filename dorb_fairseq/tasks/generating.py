"""What our tasks do for `fairseq-generate` and `fairseq-interactive`."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from fairseq import utils
from fairseq.tasks.translation import TranslationTask
from torch import Tensor

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.vocabulary import Vocabulary, cut
from dorb_fairseq.prepared.words import WordVocabulary
from dorb_fairseq.rewards import Reward
from dorb_fairseq.tasks.dataset import Batch, MoreInputs, TypedDataset
from dorb_fairseq.tasks.fairseq_bleu import corpus_bleu, load_bleu
from dorb_fairseq.tasks.scorers import announce_batch
from dorb_fairseq.text.lines import from_one_line, to_one_line

logger = logging.getLogger(__name__)


class OneLine:
    """A tokenizer to fairseq, whose programs pass through it each text that they print."""

    encode = staticmethod(from_one_line)
    decode = staticmethod(to_one_line)


class GeneratingTask(TranslationTask):
    """Reads typed input as prepared input was read, and has copied words printed as words."""

    vocabulary: Vocabulary
    longest_source: int | None  # in tokens, if the folder's were cut
    more_inputs: MoreInputs | None = None
    _typed_examples: Sequence[Example] = ()

    @property
    def unkpen(self) -> float:
        """The default of --unkpen. A model over whole words learns to write <unk>."""
        return 100 if isinstance(self.vocabulary, WordVocabulary) else 0

    def build_tokenizer(self, args: Any) -> OneLine:
        return OneLine()

    def build_generator(self, models: Any, args: Any, **options: Any) -> Any:
        generator = super().build_generator(models, args, **options)
        if not (getattr(args, "unkpen", 0) or getattr(args, "replace_unk", None)):
            generator.unk_penalty = self.unkpen
        return generator

    def inference_step(
        self, generator: Any, models: Any, sample: Batch, *args: Any, **kwargs: Any
    ) -> Any:
        if "id" not in sample:  # so it comes from fairseq-interactive
            is_cuda = sample["net_input"]["src_tokens"].is_cuda
            sample = utils.move_to_cuda(self._typed.latest) if is_cuda else self._typed.latest
        announce_batch(sample.get("examples", ()))
        hypotheses = super().inference_step(generator, models, sample, *args, **kwargs)
        if isinstance(self.vocabulary, WordVocabulary) and "examples" in sample:
            self._spell_out(sample, hypotheses)
        return hypotheses

    def _spell_out(self, sample: Batch, hypotheses: list[list[dict[str, Tensor]]]) -> None:
        """Fills the slots in all that fairseq is about to print, in place."""
        sides = [sample["net_input"]["src_tokens"], sample["target"]]
        for row, example in enumerate(sample["examples"]):
            words = list(self.vocabulary.unknown_words(example.source))
            for side in sides[: 1 if sample["target"] is None else 2]:
                side[row] = self.tgt_dict.fill_slots(side[row], words)
            for hypothesis in hypotheses[row]:
                hypothesis["tokens"] = self.tgt_dict.fill_slots(hypothesis["tokens"], words)

    def _inference_with_bleu(self, generator: Any, sample: Batch, model: Any) -> Any:
        # The trainer may use the batch again, and a model cannot read filled slots.
        sample, dictionary = utils.apply_to_sample(torch.clone, sample), self.tgt_dict

        def text(tokens: Tensor, is_target: bool) -> str:
            tokens = utils.strip_pad(tokens, dictionary.pad()).int().cpu()
            return self.vocabulary.decode(dictionary.string(tokens, escape_unk=is_target))

        hypotheses = self.inference_step(generator, [model], sample)
        outputs = [text(best["tokens"], False) for best, *_ in hypotheses]
        targets = [text(tokens, True) for tokens in sample["target"]]
        if self.cfg.eval_bleu_print_samples:
            logger.info("example hypothesis: %s", to_one_line(outputs[0]))
            logger.info("example reference: %s", to_one_line(targets[0]))
        return corpus_bleu(self.validation_bleu, outputs, targets, sample["examples"])

    @property
    def validation_bleu(self) -> Reward:
        """That of --eval-bleu."""
        lang = self.cfg.target_lang
        return load_bleu(lang, "tokenize=none") if self.cfg.eval_tokenized_bleu else load_bleu(lang)

    def read_typed(self, line: str) -> Example:
        """A line given to `fairseq-interactive`, as `dorb prepare` would have stored it."""
        return Example(line, [])

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        # fairseq reads --input itself, and leaves a byte order mark in place.
        texts = (from_one_line(line.removeprefix("\ufeff").strip()) for line in lines)
        self._typed_examples = list(map(self.read_typed, texts))
        ids = [self.vocabulary.source_ids(e.source, e.source) for e in self._typed_examples]
        ids = [cut(row, self.longest_source or len(row)) for row in ids]
        return list(map(torch.tensor, ids)), list(map(len, ids))

    def build_dataset_for_inference(self, *args: Any, **kwargs: Any) -> Any:
        dataset = super().build_dataset_for_inference(*args, **kwargs)
        examples, self._typed_examples = self._typed_examples, ()
        if not examples:  # fairseq's hub interface, which encodes text itself
            if self.more_inputs:
                raise DorbError("this model reads more than tokens: use fairseq-interactive")
            return dataset
        self._typed = TypedDataset(dataset, examples, self.more_inputs)
        return self._typed
