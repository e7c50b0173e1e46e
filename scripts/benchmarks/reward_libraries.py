"""sacreBLEU, rouge-score and pycocoevalcap, set up to give the values that our rewards give."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from pycocoevalcap.cider.cider_scorer import CiderScorer
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics import BLEU

from dorb_fairseq.example import Example
from dorb_fairseq.rewards.rouge import any_words
from dorb_fairseq.rewards.tokenizers.ptb import caption_words

Pair = tuple[str, Sequence[str]]  # an output and its references
Training = Sequence[Sequence[str]]  # the references of each input


class Library(NamedTuple):
    score: Callable[[list[Pair]], list[float]]
    prepare: Callable[[str, Example], Pair] = lambda text, e: (text, e.references)  # not timed


def sacrebleu() -> Library:
    bleu = BLEU(effective_order=True)
    return Library(lambda pairs: [bleu.sentence_score(*pair).score / 100 for pair in pairs])


def rouge_score(tokenizer: Any = None) -> Library:
    """Its own tokenizer knows only a-z and 0-9, as ours does for English."""
    score = RougeScorer(["rougeL"], tokenizer=tokenizer).score
    return Library(lambda pairs: [score(only, text)["rougeL"].fmeasure for text, (only,) in pairs])


def pycocoevalcap(training: Training, split: Callable[[str], list[str]]) -> Library:
    """With the training set's frequencies and a word for a text's end. Tokenising is free."""

    def tokenize(text: str) -> str:
        return " ".join([*split(text), "END"])

    fitted = CiderScorer()
    for references in training:
        fitted.cook_append(None, list(map(tokenize, references)))
    fitted.compute_doc_freq()
    frequencies = fitted.document_frequency

    class References(list):
        def __len__(self) -> int:  # which it takes for the number of documents
            return len(training)

    def score(pairs: list[Pair]) -> list[float]:
        scorer = CiderScorer()
        for pair in pairs:
            scorer += pair
        scorer.document_frequency, scorer.crefs = frequencies, References(scorer.crefs)
        return scorer.compute_cider()

    return Library(score, lambda text, e: (tokenize(text), list(map(tokenize, e.references))))


# Our reward, its language, and its rival. English and German outputs are tokenised differently.
CONTESTS: dict[str, tuple[str, str, Callable[[Training], Library]]] = {
    "bleu": ("bleu", "de", lambda _: sacrebleu()),
    "rouge_l/en": ("rouge_l", "en", lambda _: rouge_score()),
    "rouge_l/de": ("rouge_l", "de", lambda _: rouge_score(SimpleNamespace(tokenize=any_words))),
    "cider/en": ("cider", "en", lambda training: pycocoevalcap(training, caption_words)),
    "cider/de": ("cider", "de", lambda training: pycocoevalcap(training, any_words)),
}
