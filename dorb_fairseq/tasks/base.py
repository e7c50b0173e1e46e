"""What the tasks over a prepared folder share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.flags import check_ranges
from dorb_fairseq.prepared.examples import ItemExamples, read_examples
from dorb_fairseq.prepared.manifest import read_manifest, require_split
from dorb_fairseq.prepared.pieces import MODEL_FILE, PieceVocabulary
from dorb_fairseq.prepared.vocabulary import Vocabulary, dictionary_path
from dorb_fairseq.prepared.words import WordVocabulary
from dorb_fairseq.tasks.config import PreparedConfig
from dorb_fairseq.tasks.dataset import ExampleDataset
from dorb_fairseq.tasks.dictionary import OpenDictionary
from dorb_fairseq.tasks.generating import GeneratingTask


class PreparedTask(GeneratingTask):
    """fairseq's translation task, with languages, vocabulary and raw text from the folder."""

    name: ClassVar[str]

    def __init__(
        self, cfg: PreparedConfig, src_dict: OpenDictionary, tgt_dict: OpenDictionary
    ) -> None:
        super().__init__(cfg, tgt_dict, tgt_dict)  # the two files are equal
        self.folder = Path(self.cfg.data)
        self.manifest = read_manifest(self.folder)
        self.vocabulary = (
            WordVocabulary.load(dictionary_path(self.folder, self.manifest.target_lang))
            if self.manifest.vocabulary == WordVocabulary.kind
            else PieceVocabulary.load(self.folder / MODEL_FILE)
        )
        self.max_output_length: int | None = cfg.max_output_length

    @classmethod
    def load_dictionary(cls, filename: str) -> OpenDictionary:
        return OpenDictionary.load(filename)

    @classmethod
    def setup_task(cls, cfg: PreparedConfig, **kwargs: Any) -> "PreparedTask":
        if not cfg.data:
            raise DorbError(f"--task {cls.name} needs a folder made by `dorb prepare`")
        # Decoding its result as pieces would join the words. Parsed arguments hold only "${...}".
        if cfg.post_process and not cfg.post_process.startswith("${"):
            raise DorbError(
                f"--task {cls.name} already prints plain text on the D- lines: "
                "leave out --post-process and --remove-bpe"
            )
        check_ranges(PreparedConfig, cfg)
        manifest = read_manifest(Path(cfg.data))
        if manifest.task != cls.name:
            raise DorbError(f"{cfg.data} was prepared for --task {manifest.task}, not {cls.name}")
        prepared = (manifest.source_lang, manifest.target_lang)
        asked = (cfg.source_lang or prepared[0], cfg.target_lang or prepared[1])
        if tuple(map(str.lower, asked)) != prepared:
            raise DorbError(
                f"{cfg.data} was prepared for {'-'.join(prepared)}, not {'-'.join(asked)}: "
                "leave out --source-lang and --target-lang, or prepare that direction"
            )
        cfg.source_lang, cfg.target_lang = prepared
        return super().setup_task(cfg, **kwargs)

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any
    ) -> None:
        require_split(self.folder, split)
        super().load_dataset(split, epoch, combine=False)
        examples = ItemExamples(self.folder, split)
        self.datasets[split] = ExampleDataset(self.datasets[split], examples, self.more_inputs)

    def references(self, split: str) -> Iterable[Sequence[str]]:
        """Streams each input's references once, though training repeats it for each of them."""
        return (example.references for example in read_examples(self.folder, split))

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        # `--eval-bleu` passes outputs through `tokenizer.decode`; it would otherwise score pieces.
        self.tokenizer = self.vocabulary
        self.cfg.eval_bleu_remove_bpe = None
        return model

    def build_criterion(self, cfg: Any) -> Any:
        criterion = super().build_criterion(cfg)
        if not getattr(criterion, "adds_decoder_penalty", False):
            criterion.register_forward_hook(_add_decoder_penalty)
        return criterion

    def fill_slots(self, tokens: str, example: Example) -> str:
        """An output's tokens, with the words that it copied spelled out."""
        return self.vocabulary.fill_slots(tokens, example.source)

    def build_bpe(self, args: Any) -> Vocabulary:
        return self.vocabulary

    def build_tokenizer(self, args: Any) -> None:
        return None


def _add_decoder_penalty(criterion: Any, arguments: tuple[Any, ...], result: Any) -> Any:
    """Gives fairseq's own criteria the pointer-generator's coverage loss."""
    penalty = getattr(arguments[0].decoder, "penalty", None)
    if penalty is None:
        return result
    loss, size, logged = result
    return loss + penalty, size, logged | {"loss": logged["loss"] + penalty.detach()}
