"""The shortcuts that tokenise most words in compiled code change no token."""

import random

import pytest
from sacrebleu.metrics import BLEU

from dorb_fairseq.rewards.bleu import bleu_tokenizer
from dorb_fairseq.rewards.rouge import _word_finder, word_tokenizer
from dorb_fairseq.rewards.tokenizers import ptb
from dorb_fairseq.rewards.tokenizers.captions import CaptionTokenizer

FRAGMENTS = [
    *"aAbK5.,..,--'’\"&;:!?)/_     \n\xa0\xadßÿÉİıſΣσж½²\u0301\u200b中。กあ한😀𝐀",
    *["can", "not", "Cannot", "GONNA", "gimme", "Mass", "mass", "etc", "Ph", "No", "U.S", "anti"],
    *["The", "n't", "'s", "&nbsp;", "&amp;", "1/2", ". The ", " 1 1/2", "e" * 110],
]


def caption_words(text):
    return " ".join(ptb.caption_words(text)).split()


def assert_gives_tokens(tokenizer, tokenize, texts):
    expected = list(map(tokenize, texts))
    tokens = [token for text in expected for token in text]
    for ids, starts in (tokenizer(texts), tokenizer.hashes(texts)):
        assert (starts[1:] - starts[:-1]).tolist() == list(map(len, expected))
        pairs = set(zip(ids.tolist(), tokens, strict=True))
        assert len(pairs) == len(set(ids.tolist())) == len(set(tokens))


def random_texts(count):
    rng = random.Random(0)
    return ["".join(rng.choices(FRAGMENTS, k=rng.randrange(7))) for _ in range(count)]


def test_caption_words():
    assert_gives_tokens(CaptionTokenizer(), caption_words, random_texts(3000))


def test_caption_words_of_real_captions(coco_captions):
    texts = [text for text, *_ in coco_captions]
    assert_gives_tokens(CaptionTokenizer(), caption_words, texts)


@pytest.mark.parametrize("english", [True, False])
def test_rouge_words(english):
    texts = [*random_texts(3000), *(f"a{chr(code)}b" for code in range(0x3100))]
    find = _word_finder(english)
    assert_gives_tokens(word_tokenizer(english), lambda text: find(text.lower()), texts)


@pytest.mark.parametrize("name", ["13a", "intl", "zh"])
def test_bleu_words_with_any_character(name):
    texts = [f"a{chr(code)}{chr(code)}5 {chr(code)}. b" for code in range(0x3100)]
    peer = BLEU(tokenize=name).tokenizer
    texts = texts[:256] + texts[256::23]
    assert_gives_tokens(bleu_tokenizer(name, False), lambda text: peer(text).split(), texts)


def test_a_hash_holds_across_calls_and_tokenizers():
    plain, _ = CaptionTokenizer().hashes(["Dog"])
    listed, _ = word_tokenizer(english=False).hashes(["the", "猫😀dog"])
    assert plain[0] == listed[-1]
