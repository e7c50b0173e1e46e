"""What rewards keep between calls is bounded, and forgetting it changes no score."""

import random
import tracemalloc

import pytest
from sacrebleu.metrics import BLEU, TER

from dorb_fairseq.rewards import Example, bleu, load_reward, rouge
from dorb_fairseq.rewards.tokenizers import ptb, word_cache

SPECS = ["bleu", "chrf", "ter", "rouge_2:stem=true", "rouge_lsum", "cider", "cider:tokenize=words"]
SACREBLEU_CACHES = [
    type(tokenizer).__call__
    for tokenizer in (BLEU().tokenizer, BLEU().tokenizer._post_tokenizer, TER().tokenizer)
]


def new_batch(rng):
    """Its words are new, and are spelled so that each cache gets some."""
    stems = ["".join(rng.choices("abcdefghij", k=40)) for _ in range(12)]
    words = [f"{stem}{ending}" for stem in stems for ending in ("ing", "/x", "한")]
    texts = [" ".join(rng.choices(words, k=12)) for _ in range(8)]
    return texts[:4], [Example("", [text]) for text in texts[4:]]


def fitted(spec):
    reward = load_reward(spec)
    reward.fit([["a b"], ["a c"]])
    return reward


@pytest.mark.parametrize("spec", SPECS)
def test_memory_stays_flat_and_scores_right_over_many_new_outputs(spec, monkeypatch):
    rng = random.Random(0)
    first = new_batch(rng)
    expected = fitted(spec)(*first)
    assert max(expected) > 0
    monkeypatch.setattr(word_cache, "CACHED_WORDS", 20)
    monkeypatch.setattr(ptb, "_read_word", word_cache.cache_words(ptb._read))
    monkeypatch.setattr(bleu, "bleu_tokenizer", bleu.bleu_tokenizer.__wrapped__)
    monkeypatch.setattr(rouge, "_shared_tokenizer", rouge.word_tokenizer)
    reward = fitted(spec)
    assert reward(*first) == expected

    def held_after(batches):
        for _ in range(batches):
            reward(*new_batch(rng))
        for cache in SACREBLEU_CACHES:
            cache.cache_clear()
        # Blocks of the size of these words only, since Python keeps smaller spares of its own.
        return sum(90 < trace.size < 170 for trace in tracemalloc.take_snapshot().traces)

    tracemalloc.start()
    try:
        early, late = held_after(4), held_after(20)
    finally:
        tracemalloc.stop()
    assert late - early < 50  # Without a bound, a cache gains hundreds of words.
    assert reward(*first) == expected


def test_sacrebleu_bounds_its_own_caches():
    assert {cache.cache_info().maxsize for cache in SACREBLEU_CACHES} == {2**16}


def test_only_the_latest_short_words_are_kept():
    asked = []
    read = word_cache.cache_words(asked.append)
    short, long = ("a" * (word_cache.LONGEST_CACHED_WORD + extra) for extra in (0, 1))
    for word in [short, long, short, long, *map(str, range(word_cache.CACHED_WORDS)), "0", short]:
        read(word)
    assert [word for word in asked if not word.isdigit()] == [short, long, long, short]
    assert asked.count("0") == 1
