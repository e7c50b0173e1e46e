"""The base of the tasks over a prepared folder, for training and for fairseq's generators."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from fairseq import utils
from fairseq.tasks.translation import TranslationTask
from torch import Tensor

from dorb_fairseq.decoding.adapter import with_decoder_penalty
from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.decoding.rules import OutputForm
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.checks import check_writing
from dorb_fairseq.example import Example
from dorb_fairseq.flags import check_ranges
from dorb_fairseq.prepared.examples import ItemExamples, read_examples
from dorb_fairseq.prepared.loading import load_vocabulary
from dorb_fairseq.prepared.manifest import Manifest, read_manifest, require_split
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from dorb_fairseq.prepared.vocabulary import Vocabulary, dictionary_path
from dorb_fairseq.prepared.words import WordVocabulary
from dorb_fairseq.rewards import Reward
from dorb_fairseq.tasks.config import PreparedConfig
from dorb_fairseq.tasks.dataset import ExampleDataset, MoreInputs, TypedDataset
from dorb_fairseq.tasks.dictionary import OpenDictionary, SourceDictionary, TokenizerDictionary
from dorb_fairseq.tasks.scorers import corpus_bleu, load_bleu, queue_examples
from dorb_fairseq.text.lines import from_one_line, to_one_line

logger = logging.getLogger(__name__)


class OneLine:
    """Escapes line breaks. fairseq takes it for a tokenizer, and applies it to what it prints."""

    encode = staticmethod(from_one_line)
    decode = staticmethod(to_one_line)


class PreparedTask(TranslationTask):
    """fairseq's translation task, with languages, vocabulary and raw text from the folder."""

    name: ClassVar[str]
    opening_tokens: Sequence[int] = ()  # with which every output starts
    is_restoring = False  # whether the model being built is about to get a checkpoint's weights
    more_inputs: MoreInputs | None = None
    _typed_examples: Sequence[Example] = ()  # the latest lines given to `fairseq-interactive`

    def __init__(self, cfg: PreparedConfig, manifest: Manifest) -> None:
        self.folder, self.manifest = Path(str(cfg.data)), manifest
        self.vocabulary = vocabulary = load_vocabulary(self.folder, manifest)
        if isinstance(vocabulary, TokenizerVocabulary):
            source, target = SourceDictionary(vocabulary), TokenizerDictionary(vocabulary)
            self.opening_tokens = vocabulary.opening
        else:
            path = dictionary_path(self.folder, manifest.target_lang)
            source = target = OpenDictionary.load(str(path))
        target.prepared_lang = manifest.target_lang  # for fairseq-generate's scorers
        super().__init__(cfg, source, target)
        self.max_output_length: int | None = cfg.max_output_length
        self.longest_source: int | None = manifest.options.get("cut_at")  # in tokens
        for limit in ("max_source_positions", "max_target_positions"):
            if getattr(cfg, limit) == getattr(PreparedConfig, limit):  # so not the user's choice
                setattr(cfg, limit, max(getattr(cfg, limit), self.longest_source or 0))
        self.has_references = manifest.splits["train"].references > 0

    @classmethod
    def setup_task(cls, cfg: PreparedConfig, **kwargs: Any) -> "PreparedTask":
        if not cfg.data:
            raise DorbError(f"--task {cls.name} needs a folder made by `dorb prepare`")
        # Outputs are printed as plain text, and --post-process would remove their spaces.
        # A value that starts with "${" is an unresolved default, and not the user's.
        if cfg.post_process and not cfg.post_process.startswith("${"):
            cfg._get_root().common_eval.post_process = None
        check_ranges(PreparedConfig, cfg)
        manifest = read_manifest(Path(cfg.data))
        if manifest.task != cls.name:
            raise DorbError(f"{cfg.data} was prepared for --task {manifest.task}, not {cls.name}")
        prepared = (manifest.source_lang, manifest.target_lang)
        asked = (cfg.source_lang or prepared[0], cfg.target_lang or prepared[1])
        # A folder in one language calls its source side "source", and also takes `-s en -t en`.
        monolingual = (prepared[1],) * 2 if prepared[0] == "source" else prepared
        if tuple(map(str.lower, asked)) not in (prepared, monolingual):
            raise DorbError(
                f"{cfg.data} was prepared for {'-'.join(prepared)}, not {'-'.join(asked)}: "
                "leave out --source-lang and --target-lang, or prepare that direction"
            )
        cfg.source_lang, cfg.target_lang = prepared
        return cls(cfg, manifest)

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any
    ) -> None:
        require_split(self.folder, split)
        if self.cfg.eval_bleu and split != "train":  # now, rather than after an epoch
            examples = list(read_examples(self.folder, split))
            flag = "--target-lang" if self.name == "wmt" else "--lang"
            check_writing([self.validation_bleu], examples, f"`dorb prepare` {flag}")
        super().load_dataset(split, epoch, combine=False)
        self.datasets[split] = ExampleDataset(
            self.datasets[split],
            self._examples_of(split),
            self._more_inputs_of(split),
            self.has_references,
        )

    def _examples_of(self, split: str) -> ItemExamples:
        return ItemExamples(self.folder, split)

    def _more_inputs_of(self, split: str) -> MoreInputs | None:
        return self.more_inputs

    def references(self, split: str) -> Iterable[Example]:
        """Streams each input once, though training repeats it for each of its references."""
        return read_examples(self.folder, split)

    @property
    def output_form(self) -> OutputForm:
        return OutputForm(self.tgt_dict.eos(), self.opening_tokens, self.tgt_dict.eos())

    def as_lines(self, output: str) -> str:
        """An output as rewards read it."""
        return output

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        self.is_restoring = from_checkpoint
        model = super().build_model(cfg, from_checkpoint)
        if hasattr(model, "blueprint"):  # checkpoints store this `cfg`; models get a copy
            cfg.hf_blueprint = model.blueprint.to_json()
        return model

    def build_criterion(self, cfg: Any) -> Any:
        criterion = super().build_criterion(cfg)
        is_ours = getattr(criterion, "adds_decoder_penalty", False)
        if not (is_ours or self.has_references or self.is_restoring):
            raise DorbError(
                f"{self.folder} has no references for this --criterion to learn: "
                "use --criterion scst, with rewards that read only the source"
            )
        return with_decoder_penalty(criterion)

    def build_bpe(self, args: Any) -> Vocabulary:
        return self.vocabulary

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
        queue_examples(sample.get("examples", ()))
        hypotheses = super().inference_step(generator, models, sample, *args, **kwargs)
        if isinstance(self.vocabulary, WordVocabulary) and "examples" in sample:
            self._spell_out(sample, hypotheses)
        return hypotheses

    def _spell_out(self, sample: Batch, hypotheses: list[list[dict[str, Tensor]]]) -> None:
        """Replaces slots by the copied words in sources, targets and outputs, in place."""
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
        """The BLEU that --eval-bleu reports."""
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
        return self.tokens_of(list(map(self.read_typed, texts)))

    def tokens_of(self, examples: Sequence[Example]) -> tuple[list[Tensor], list[int]]:
        """Of new inputs, with their lengths, for `build_dataset_for_inference`."""
        self._typed_examples = examples
        ids = [self.vocabulary.input_ids(example.source, example) for example in examples]
        if self.longest_source and (cut := sum(len(row) > self.longest_source for row in ids)):
            logger.warning("%d of the inputs are cut to %d tokens", cut, self.longest_source)
        ids = [self.vocabulary.cut_source(row, self.longest_source or len(row)) for row in ids]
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
