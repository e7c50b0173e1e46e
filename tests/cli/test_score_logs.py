"""Logs of other inputs are refused, and right ones never."""

import json
import random
from pathlib import Path

import pytest

from dorb_fairseq.cli import main

NOUNS = ["bridge", "café", "doctor's dog", "engine", "fiddler", "garden", "harbour", "island"]
VERBS = ["meets", "follows", "paints", "avoids", "sells", "wakes"]


def sentences(seed):
    """Of one pattern and few words, so that wrong ones are much like the right ones."""
    rng = random.Random(seed)
    parts = (rng.choices(words, k=40) for words in (NOUNS, VERBS, NOUNS, NOUNS))
    return ["The {} {} the {}, not the {}.".format(*row) for row in zip(*parts, strict=True)]


SOURCES, TARGETS, OTHERS = map(sentences, range(3))
SWAPPED = [SOURCES[9], *SOURCES[1:9], SOURCES[0], *SOURCES[10:]]
AS_READ = {
    "cut": lambda text: text[:17],
    "prefixed": lambda text: f"translate English to German: {text}",
    "tagged": lambda text: f"__en__ {text} eng_Latn",
    "planned": lambda text: " ".join(text.split(", ")[::-1]),
    "tokenised": lambda text: text.lower().replace("'", " &apos;").replace(",", " ,"),
    "in pieces": lambda text: " ".join(f"▁{text}".replace(" ", "▁")).replace("é", "<0xC3> <0xA9>"),
    "in BPE": lambda text: text.replace("'", " &@@ apos;").replace("e ", "@@ e "),
    "in bytes": lambda text: text.replace(", ", ",ĊĠ").replace(" ", " Ġ").replace("é", " Ã©"),
    "with gaps": lambda text: text.replace(", ", " ￭, <U+000A> <U+0020> "),
    "unknown": lambda text: " ".join("<<unk>>" if "r" in word else word for word in text.split()),
    "normalised": lambda text: text.replace("é", "e").replace("o", ""),
}


def write_log(name, sources=(), targets=(), outputs=TARGETS):
    kinds = {"S": sources, "T": targets, "D": [f"-0.5\t{text}" for text in outputs]}
    rows = [
        f"{k}-{i}\t{x[i]}\n" for i in reversed(range(len(outputs))) for k, x in kinds.items() if x
    ]
    Path(name).write_text("".join(rows), encoding="utf-8")


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = ({"source": x, "target": y} for x, y in zip(SOURCES, TARGETS, strict=True))
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("lines").write_text("\n".join(TARGETS), encoding="utf-8")

    def run(ref, command="score --hyp log", **log):
        write_log("log", **log)
        status = main([*command.split(), "--ref", ref, "--metrics", "length"])
        return capsys.readouterr().err if status else ""

    return run


@pytest.mark.parametrize("read", AS_READ.values(), ids=AS_READ)
def test_a_log_is_known_however_the_model_read_it(refusal, read):
    sources, targets, others = ([*map(read, texts)] for texts in (SOURCES, TARGETS, OTHERS))
    assert not refusal("pairs.jsonl", sources=sources, targets=targets)
    assert "it has the source" in refusal("pairs.jsonl", sources=others, targets=targets)
    assert "it has the reference" in refusal("lines", sources=sources, targets=others)


def test_two_inputs_in_each_other_s_place_are_enough(refusal):
    assert f"not {SOURCES[9]!r}" in refusal("pairs.jsonl", sources=SWAPPED)


def test_targets_need_not_be_the_references(refusal):
    reworded = [text.replace("The", "One").replace("not the", "and no") for text in TARGETS]
    for targets in (reworded, SOURCES, ["none"] * 40, [""] * 40):
        assert not refusal("lines", sources=SOURCES, targets=targets)
    assert refusal("lines", sources=OTHERS, targets=OTHERS, outputs=OTHERS)


def test_a_few_targets_tell_the_split(refusal):
    own = ["Zwei Männer stehen an einem Herd.", "Ein Hund rennt über eine Wiese.", "Es regnet."]
    other = ["Eine Frau sitzt an einem Tisch.", "Ein Kind springt über eine Pfütze.", "Er geht."]
    Path("few").write_text("\n".join(own), encoding="utf-8")
    assert not refusal("few", targets=own, outputs=own)
    assert "it has the reference" in refusal("few", targets=other, outputs=other)


def test_words_around_an_unknown_one_may_meet_in_another_input(refusal):
    own = ["A red dog runs on", "Then a dog runs off"]
    Path("few").write_text("\n".join(own))
    assert not refusal("few", targets=["A <<unk>> dog runs <<unk>>", "<<unk>> off"], outputs=own)


def test_compared_logs_are_of_one_split(refusal):
    command = "compare --baseline a=first --system b=log"
    write_log("first", sources=list(map(AS_READ["cut"], SOURCES)))
    assert not refusal("lines", command, sources=list(map(AS_READ["prefixed"], SOURCES)))
    assert "first and log are of different inputs" in refusal("lines", command, sources=OTHERS)
