import shutil

import pytest

from dorb_fairseq.evaluation.protocols import normalise_captions
from dorb_fairseq.files import read_lines
from dorb_fairseq.rewards.tokenizers.ptb import caption_words, ptb_tokens


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The man's dogs' bowl isn't full.", "The man 's dogs ' bowl is n't full ."),
        ('He said "no" (twice)...', "He said `` no '' -LRB- twice -RRB- ..."),
        ("Cannot, gonna, o'clock, ma'am", "Can not , gon na , o'clock , ma'am"),
        ("Mr. Li of the U.S. on 5th Ave.", "Mr. Li of the U.S. on 5th Ave."),
        ("No. 5 says no. Plan A. The end", "No. 5 says no . Plan A . The end"),
        ("A&amp;M, at&t and/or a T-shirt", "A&M , at & t and/or a T-shirt"),
        ("$1,000.50 at 5:54pm, 22 3/4", "$ 1,000.50 at 5:54 pm , 22\xa03/4"),
        ("“It’s” café — £5 😀 <unk>", "`` It 's '' café -- # 5 <unk>"),
        (" \n", ""),
    ],
)
def test_tokens(text, expected):
    assert " ".join(ptb_tokens(text)) == expected


def test_captions_lose_case_and_punctuation_but_not_brackets():
    assert caption_words('A "red" bus, (old)!') == ["a", "red", "bus", "-lrb-", "old", "-rrb-"]


def test_the_next_caption_decides_about_a_final_initial():
    assert normalise_captions(["Gate K.", "A bus at K.", "a bus"]) == [
        "gate k",
        "a bus at k.",
        "a bus",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="the Stanford tokenizer needs Java")
def test_equals_the_stanford_tokenizer_on_coco_and_flickr8k(shared, coco_captions):
    peer = pytest.importorskip("pycocoevalcap.tokenizer.ptbtokenizer").PTBTokenizer()
    flickr = read_lines(shared / "data/flickr8k/Flickr8k.token.txt.xz")
    texts = [text for image in coco_captions for text in image]
    texts += [line.split("\t")[1] for line in flickr]
    assert normalise_captions(texts) == peer.tokenize({0: [{"caption": text} for text in texts]})[0]
