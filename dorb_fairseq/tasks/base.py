"""What the tasks over a prepared folder share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from dorb_fairseq.decoding.penalty import with_decoder_penalty
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.writing import check_writing
from dorb_fairseq.example import Example
from dorb_fairseq.flags import check_ranges
from dorb_fairseq.prepared.examples import ItemExamples, read_examples
from dorb_fairseq.prepared.loading import load_vocabulary
from dorb_fairseq.prepared.manifest import Manifest, read_manifest, require_split
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from dorb_fairseq.prepared.vocabulary import Vocabulary, dictionary_path
from dorb_fairseq.tasks.config import PreparedConfig
from dorb_fairseq.tasks.dataset import ExampleDataset, MoreInputs
from dorb_fairseq.tasks.dictionary import OpenDictionary, SourceDictionary, TokenizerDictionary
from dorb_fairseq.tasks.generating import GeneratingTask


class PreparedTask(GeneratingTask):
    """fairseq's translation task, with languages, vocabulary and raw text from the folder."""

    name: ClassVar[str]
    opening_tokens: Sequence[int] = ()  # with which every output starts
    is_restoring = False  # whether the model being built is about to get a checkpoint's weights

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
        self.longest_source = manifest.options.get("cut_at")
        for limit in ("max_source_positions", "max_target_positions"):
            if getattr(cfg, limit) == getattr(PreparedConfig, limit):  # so not the user's choice
                setattr(cfg, limit, max(getattr(cfg, limit), self.longest_source or 0))
        self.has_references = manifest.splits["train"].references > 0

    @classmethod
    def setup_task(cls, cfg: PreparedConfig, **kwargs: Any) -> "PreparedTask":
        if not cfg.data:
            raise DorbError(f"--task {cls.name} needs a folder made by `dorb prepare`")
        # D- lines are plain text, whose words this would join. Parsed arguments hold only "${...}".
        if cfg.post_process and not cfg.post_process.startswith("${"):
            cfg._get_root().common_eval.post_process = None
        check_ranges(PreparedConfig, cfg)
        manifest = read_manifest(Path(cfg.data))
        if manifest.task != cls.name:
            raise DorbError(f"{cfg.data} was prepared for --task {manifest.task}, not {cls.name}")
        prepared = (manifest.source_lang, manifest.target_lang)
        asked = (cfg.source_lang or prepared[0], cfg.target_lang or prepared[1])
        within_one = (prepared[1],) * 2 if prepared[0] == "source" else prepared  # as `-s en -t en`
        if tuple(map(str.lower, asked)) not in (prepared, within_one):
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

    def references(self, split: str) -> Iterable[Sequence[str] | Example]:
        """Streams each input's references once, though training repeats it for each of them.

        An input with a language of its own comes whole.
        """
        return (e if e.lang else e.references for e in read_examples(self.folder, split))

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        self.is_restoring = from_checkpoint
        model = super().build_model(cfg, from_checkpoint)
        if hasattr(model, "blueprint"):  # only here is `cfg` the one that checkpoints will carry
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

    def fill_slots(self, tokens: str, example: Example) -> str:
        """An output's tokens, with the words that it copied spelled out."""
        return self.vocabulary.fill_slots(tokens, example.source)

    def build_bpe(self, args: Any) -> Vocabulary:
        return self.vocabulary
