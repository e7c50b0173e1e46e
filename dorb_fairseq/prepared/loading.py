"""Finds the vocabulary that a folder was prepared with."""

from pathlib import Path

from dorb_fairseq.prepared.manifest import Manifest
from dorb_fairseq.prepared.pieces import MODEL_FILE, PieceVocabulary
from dorb_fairseq.prepared.prompts import PromptVocabulary
from dorb_fairseq.prepared.tokenizer import TOKENIZER_FOLDER, TokenizerVocabulary
from dorb_fairseq.prepared.vocabulary import Vocabulary, dictionary_path
from dorb_fairseq.prepared.words import WordVocabulary

OF_TOKENIZERS = {x.kind: x for x in (TokenizerVocabulary, PromptVocabulary)}


def load_vocabulary(folder: Path, manifest: Manifest) -> Vocabulary:
    vocabulary: Vocabulary
    if manifest.vocabulary == WordVocabulary.kind:
        vocabulary = WordVocabulary.load(dictionary_path(folder, manifest.target_lang))
    elif kind := OF_TOKENIZERS.get(manifest.vocabulary):
        saved, options = folder.absolute() / TOKENIZER_FOLDER, manifest.options
        vocabulary = kind(str(saved), options["prefix"], options["spellings"])
    else:
        vocabulary = PieceVocabulary.load(folder / MODEL_FILE)
    vocabulary.keeps_spacing = manifest.keeps_spacing
    return vocabulary
