import json
import lzma
import math
import random
import shutil

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation import protocols
from dorb_fairseq.evaluation.metrics import Metrics
from dorb_fairseq.files import read_lines
from dorb_fairseq.rewards import Example
from dorb_fairseq.text.sentences import sentence_lines

BLEUS = "bleu_1,bleu_2,bleu_3,bleu_4"


def score(specs, protocol, outputs, references):
    examples = [r if isinstance(r, Example) else Example("", r) for r in references]
    measured = Metrics(specs, protocol, "en").measure([outputs], examples)
    return {name: measurement.scores()[0] for name, measurement in measured.items()}


def coco_caption_scores(outputs, references):
    """Of tokenised texts, as {index: [text, ...]}."""
    pytest.importorskip("pycocoevalcap")
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    bleus = Bleu(4).compute_score(references, outputs, verbose=0)[0]
    others = [peer().compute_score(references, outputs)[0] for peer in (Rouge, Cider)]
    names = [*BLEUS.split(","), "rouge_l", "cider"]
    return {name: 100 * value for name, value in zip(names, [*bleus, *others], strict=True)}


def test_without_a_protocol_scores_are_sacrebleu_s_and_ter_passes_100():
    outputs = ["The cat sat on the mat, and then it sat on the red hat too.", "a b c d e", ""]
    first, second = ["The cat sat on a mat.", "x", "Gone."], ["A cat sat.", None, None]
    references = [list(filter(None, texts)) for texts in zip(first, second, strict=True)]
    expected = {
        name: getattr(sacrebleu, f"corpus_{name}")(outputs, [first, second]).score
        for name in ("bleu", "chrf", "ter")
    }
    assert expected["ter"] > 100
    assert score("bleu,chrf,ter", None, outputs, references) == pytest.approx(expected)


def test_webnlg_folds_outputs_before_splitting_and_references_after():
    assert protocols.normalise_webnlg_output("Ærø's 1½ km_2.") == "aero ' s 1 1 / 2 km_2 ."
    assert protocols.normalise_webnlg_reference("Ærø's 1½ km_2 €") == "aero ' s 1 1/2 km_2 eur"


@pytest.mark.parametrize(
    ("references", "expected"),
    [
        (["A b c d e f g h"], 100),  # The absent ones, of length 0, are as close and shorter.
        (["a b c d e f g"], 100 * math.exp(1 - 7 / 4)),
        (["a b c d e f g h"] * 3, 100 * math.exp(1 - 8 / 4)),
        (["a b c x", "x", "x", "a b c d"], 0),  # no fourth reference, and no smoothing
    ],
)
def test_webnlg_bleu_worked_by_hand(references, expected):
    scores = score("bleu", "webnlg2017", ["a b c d"], [references])
    assert scores == pytest.approx({"bleu": expected})


def test_webnlg_reports_seen_and_unseen_and_ter_ignores_absent_references():
    examples = [
        Example("", ["It is in Aarhus."], {"category": "Airport"}),
        Example("", ["He ran.", "He ran far away, fast"], {"category": "Athlete"}),
    ]
    scores = score("ter", "webnlg2017", ["it is at aarhus .", "She won."], examples)
    expected = {"ter": 300 / (5 + 4.5), "ter_seen": 100 / 5, "ter_unseen": 200 / 4.5}
    assert scores == pytest.approx(expected)


@pytest.mark.skipif(not shutil.which("java"), reason="the Stanford tokenizer needs Java")
def test_coco_equals_pycocoevalcap_on_real_captions(shared):
    peer = pytest.importorskip("pycocoevalcap.tokenizer.ptbtokenizer").PTBTokenizer()
    with lzma.open(shared / "data/coco/captions_val2017.json.xz") as file:
        annotations = json.load(file)["annotations"]
    images = {}
    for annotation in annotations:
        images.setdefault(annotation["image_id"], []).append(annotation["caption"])
    sets = [*list(images.values())[:400], ["A 1 1/2 (old) bus.", "A 1 1/2 ton bus"]]
    outputs, references = [texts[0] for texts in sets], [texts[1:] for texts in sets]
    expected = coco_caption_scores(
        peer.tokenize({i: [{"caption": text}] for i, text in enumerate(outputs)}),
        peer.tokenize({i: [{"caption": t} for t in texts] for i, texts in enumerate(references)}),
    )
    assert score(",".join(expected), "coco", outputs, references) == pytest.approx(expected, 1e-9)


def test_coco_equals_pycocoevalcap_without_a_shared_4_gram():
    outputs = ["a dog runs on grass", "two cats", ""]
    references = [["a dog runs fast", "the dog is on grass now"], ["two old cats"], ["a bus"]]
    expected = coco_caption_scores(
        dict(enumerate([o] for o in outputs)), dict(enumerate(references))
    )
    assert score(",".join(expected), "coco", outputs, references) == pytest.approx(expected, 1e-9)


def test_squad_equals_pycocoevalcap_on_tokenised_questions(shared):
    questions = list(read_lines(shared / "data/squad/du_split/processed/tgt-test.txt.xz"))
    assert list(map(protocols.normalise_question, questions)) == questions
    outputs, references = questions[1:401], [[text] for text in questions[:400]]
    expected = coco_caption_scores(
        dict(enumerate([o] for o in outputs)), dict(enumerate(references))
    )
    del expected["cider"]
    assert score(",".join(expected), "squad", outputs, references) == pytest.approx(expected, 1e-9)


def test_squad_tokenises_and_keeps_one_reference_but_leaves_q_bleu_its_capitals():
    references = [['Who wrote "Ulysses"?', "Who wrote Dubliners?"]]
    assert score("bleu_1", "squad", ["who wrote `` ulysses '' ?"], references)[
        "bleu_1"
    ] == pytest.approx(100)
    scores = score("rouge_l,qbleu", "squad", ["Who wrote Emma?"], [["Who wrote Persuasion?"]])
    assert scores == pytest.approx({"rouge_l": 75, "qbleu": 66 * (1 - 0.41) + 34 * 2 / 3})
    assert score("bleu_1", "squad", ["Dubliners"], references)["bleu_1"] < 1e-6


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("he ran . she won ! '' fine .", ["he ran .", "she won ! ''", "fine ."]),
        (
            'Mr. Li left the U.S. today. "Why?" He ran',
            ["Mr. Li left the U.S. today.", '"Why?"', "He ran"],
        ),
        ("<t> he ran . so </t> <t> she won </t>", ["he ran . so", "she won"]),
        ("he ran<q>she won .<n>fine", ["he ran", "she won .", "fine"]),
        ("He ran. So\nShe won", ["He ran. So", "She won"]),
    ],
)
def test_cnndm_finds_sentences(text, sentences):
    lines = map(str.strip, sentence_lines(text).split("\n"))
    assert list(filter(None, lines)) == sentences


def test_cnndm_equals_rouge_score_with_stemming():
    rng = random.Random(0)
    words = ["runs", "running", "ran", "dying", "dies", "skies", "sky", "was", "generously", "it's"]
    summaries = [
        [" ".join(rng.choices(words, k=rng.randint(1, 9))) + " ." for _ in range(3)]
        for _ in range(60)
    ]
    outputs, references = summaries[:30], summaries[30:]
    names = {"rouge_1": "rouge1", "rouge_2": "rouge2", "rouge_lsum": "rougeLsum"}
    peer = RougeScorer(list(names.values()), use_stemmer=True)
    rows = [
        peer.score("\n".join(r), "\n".join(o)) for o, r in zip(outputs, references, strict=True)
    ]
    expected = {name: 100 * sum(r[key].fmeasure for r in rows) / 30 for name, key in names.items()}
    one_line = [" ".join(o) for o in outputs], [[" ".join(r)] for r in references]
    assert score(None, "cnndm", *one_line) == pytest.approx(expected)
    assert score("rouge_l", "cnndm", *one_line)["rouge_l"] == pytest.approx(expected["rouge_lsum"])


def test_signatures_tell_definitions_apart():
    def sign(specs, protocol=None):
        measured = Metrics(specs, protocol, "en").measure([["a"]], [Example("", ["a", "b"])])
        return next(iter(measured.values())).signature

    settings = [("bleu",), ("bleu:lowercase=true",), ("bleu", "coco"), ("bleu", "squad")]
    assert len({sign(*setting) for setting in settings}) == len(settings)
    assert sign("chrf", "coco") == sign("chrf")
    assert sign("bleu", "squad").startswith("protocol:squad|inputs:1|nrefs:1|lang:en|")


def test_missing_java_costs_the_default_table_only_meteor(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert list(score(None, "squad", ["Who?"], [["Who?"]])) == ["bleu_4", "rouge_l", "qbleu"]
    assert "leaving out meteor: METEOR needs Java" in caplog.text
    with pytest.raises(DorbError, match="METEOR needs Java"):
        Metrics("bleu,meteor", "squad", "en")
