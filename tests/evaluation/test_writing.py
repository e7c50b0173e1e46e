"""`dorb score` in every script: right, or refused with advice that leads to the right score."""

import re
import unicodedata

import pytest
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics import BLEU, TER

from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.metrics import Metrics
from dorb_fairseq.example import Example
from dorb_fairseq.text.languages import language_of

# An output, its reference, and sacreBLEU's tokenizer for them.
TEXTS = {
    "th": ("แมวนอนอยู่บนโซฟาตัวเล็ก", "แมวนอนอยู่บนโซฟาตัวใหญ่", "char"),
    "lo": ("ມື້ນີ້ອາກາດດີ", "ມື້ນີ້ອາກາດດີຫຼາຍ", "char"),
    "km": ("ខ្ញុំចូលចិត្តញ៉ាំបាយ", "ខ្ញុំចូលចិត្តញ៉ាំនំ", "char"),
    "my": ("ကျွန်တော် ထမင်းစားတယ်။", "ကျွန်တော် ထမင်းစားမယ်။", "char"),
    "bo": ("ང་བོད་ནས་ཡིན།", "ང་བོད་པ་ཡིན།", "char"),
    "zh": ("一只猫在iPad上睡觉。", "一只狗在iPad上睡觉。", "zh"),
    "de": ("Der Hund schläft am 5. Mai „hier“.", "Der Hund schläft am 5. Mai „dort“.", "13a"),
}
JAPANESE = "ねこがソファで寝ています。"
HINDI = "लड़का सेब खाता है"


def measure(metrics, lang, outputs, references, languages=None, protocol=None):
    extras = [{"target_lang": x} for x in languages] if languages else [{}] * len(outputs)
    examples = [Example("", [text], own) for text, own in zip(references, extras, strict=True)]
    return Metrics(metrics, protocol, lang).measure([outputs], examples)


def score(metric, lang, output, reference):
    (measured,) = measure(metric, lang, [output], [reference]).values()
    return measured.scores()[0]


def peer_bleu(lang):
    output, reference, tokenize = TEXTS[lang]
    return BLEU(tokenize=tokenize).corpus_score([output], [[reference]])


@pytest.mark.parametrize(
    ("lang", "codes"),
    [
        ("th", "Thai TH tha th_TH tha_Thai th-Thai-TH pli_Thai"),
        ("lo", "lao lao_Laoo"),
        ("km", "khm km_KH Khmer"),
        ("my", "mya bur my_MM shn_Mymr Burmese"),
        ("bo", "bod tib dzo_Tibt"),
        ("zh", "zho_Hans chi cmn cmn_Hant zh-TW zh_classical zho_simpl yue yue_Hant wuu lzh"),
        ("zh", "Chinese Mandarin simplified_chinese __zh__ <2zh> >>zho<< [zh_CN]"),
        ("de", "deu_Latn ger de_DE German target th-Latn"),
    ],
)
def test_every_code_of_a_language_gives_its_tokens(lang, codes):
    output, reference, tokenize = TEXTS[lang]
    texts = [" ".join(x) if tokenize == "char" else x for x in (output, reference)]
    peer = TER(normalized=lang == "zh", asian_support=lang == "zh")
    ter = peer.corpus_score(texts[:1], [texts[1:]]).score
    for code in [lang, *codes.split()]:
        assert score("bleu", code, output, reference) == pytest.approx(peer_bleu(lang).score)
        assert score("ter", code, output, reference) == pytest.approx(ter)


def test_codes_have_one_form():
    codes = ["ja_XX", "jpn", "jpn_Jpan", "kor_Hang", "eng_Latn", "EN-us", "jav_Java", "Target"]
    assert list(map(language_of, codes)) == [
        "ja",
        "ja",
        "ja",
        "ko",
        "en",
        "en",
        "jv-Java",
        "target",
    ]


def test_rows_called_english_are_scored_as_english():
    output, reference = "Suárez scores twice.", "Suárez scored once."
    peer = RougeScorer(["rouge1"], use_stemmer=True).score(reference, output)["rouge1"].fmeasure
    measured = measure("rouge_1", "en", [output], [reference], ["English"], protocol="cnndm")
    assert measured["rouge_1"].scores() == pytest.approx([100 * peer])


@pytest.mark.parametrize("given", ["en", "zh", "th", "jp"])
@pytest.mark.parametrize("lang", [lang for lang in TEXTS if lang != "de"])
def test_advice_leads_to_the_right_score(lang, given):
    output, reference, _ = TEXTS[lang]
    for metric in ("bleu", "ter", "rouge_l"):
        try:
            found = score(metric, given, output, reference)
        except DorbError as error:
            (advised,) = re.findall(r"pass --lang (\w+)", str(error))
            found = score(metric, advised, output, reference)
        assert found == pytest.approx(score(metric, lang, output, reference))


@pytest.mark.parametrize(
    ("metric", "lang", "text", "message"),
    [
        ("bleu", "zh", JAPANESE, "in Japanese.*pass --lang ja$"),
        ("bleu", "th", TEXTS["de"][0], "in Latin letters.*pass their language as --lang"),
        ("cider", "en", TEXTS["zh"][0], "cider splits at spaces: pass --lang zh"),
        ("cider", "en", HINDI, "vowel signs.*pass their language as --lang"),
        ("qbleu", "en", "Где живёт этот кот?", "qbleu reads only English"),
    ],
)
def test_a_script_that_contradicts_the_language_is_refused(metric, lang, text, message):
    with pytest.raises(DorbError, match=message):
        score(metric, lang, text, text)


@pytest.mark.parametrize("protocol", ["coco", "webnlg2017", "squad"])
def test_a_protocol_is_refused_for_text_that_it_cannot_split(protocol):
    with pytest.raises(DorbError, match=f"protocol {protocol} is for English.*--lang th"):
        measure("rouge_l", "en", [TEXTS["th"][0]], [TEXTS["th"][1]], protocol=protocol)


@pytest.mark.parametrize(
    "references",
    [
        ["一只 猫 在 沙发 上 睡觉 。", "谢谢"],  # split by a segmenter
        ["แมว นอน อยู่ บน โซฟา"],
        ["Li Bai (李白) was a poet of the Tang.", "Bangkok (กรุงเทพ) is the capital city."],
        [*["the cat sat on the mat"] * 60, TEXTS["zh"][0]],
        ["고양이가 소파에서 자고 있다 .", HINDI],
    ],
)
def test_text_with_spaces_still_scores_as_in_sacrebleu(references):
    outputs = [f"{text} x" for text in references]
    (found,) = measure("bleu", "en", outputs, references)["bleu"].scores()
    assert found == pytest.approx(BLEU().corpus_score(outputs, [references]).score)


def test_thai_with_some_rows_in_latin_letters_is_scored_and_they_are_counted(caplog):
    rows = [TEXTS["th"][:2]] * 8 + [("Apple iPhone 15 Pro", "Apple iPhone 15 Pro Max")] * 2
    outputs, references = zip(*rows, strict=True)
    (found,) = measure("bleu", "th", outputs, references)["bleu"].scores()
    assert found == pytest.approx(BLEU(tokenize="char").corpus_score(outputs, [references]).score)
    assert "2 of the references are in Latin letters" in caplog.text
    with pytest.raises(DorbError, match="2 of 4 references are in Latin letters"):
        measure("bleu", "th", outputs[-4:], references[-4:])


def test_japanese_without_mecab_is_split_by_character():
    try:
        peer = BLEU(tokenize="ja-mecab")
    except RuntimeError:
        peer = BLEU(tokenize="char")
    outputs, references = [JAPANESE.replace("ねこ", "いぬ"), "東京大学"], [JAPANESE, "東京大学"]
    (found,) = measure("bleu:tokenize=fallback", "jpn", outputs, references)["bleu"].scores()
    assert found == pytest.approx(peer.corpus_score(outputs, [references]).score)


def test_rows_of_several_languages_need_their_own():
    outputs, references, _ = zip(TEXTS["de"], TEXTS["zh"], TEXTS["th"], strict=True)
    for lang in ("de", "zh", "th"):
        with pytest.raises(DorbError, match=r"1 of 3 references.*column target_lang"):
            measure("bleu", lang, outputs, references)
    with pytest.raises(DorbError, match="their target_lang must be zh, not cn"):
        measure("bleu", "en", outputs, references, ["de", "cn", "th"])

    measured = measure("bleu", "en", outputs, references, ["de", "zho_Hans", "th"])
    peers = {lang: peer_bleu(lang) for lang in ("de", "zh", "th")}
    for lang, peer in peers.items():
        assert measured[f"bleu_{lang}"].scores() == pytest.approx([peer.score])
    split = [
        [BLEU(tokenize=TEXTS[lang][2]).tokenizer(TEXTS[lang][side]) for lang in peers]
        for side in (0, 1)
    ]
    pooled = BLEU(tokenize="none").corpus_score(split[0], split[1:]).score
    assert measured["bleu"].scores() == pytest.approx([pooled])
    assert "|lang:de+th+zh|order:4|case:mixed|tok:13a+char+zh|" in measured["bleu"].signature


def test_normal_forms_count_as_in_sacrebleu_and_their_lines_are_named(caplog):
    references = [
        "Hôm nay trời rất đẹp",
        "plain text is fine",
        "Tôi muốn mua vé",
        "the word がく is short",
    ]
    outputs = [unicodedata.normalize("NFD", text) for text in references]
    outputs[2] += " tàu"
    (found,) = measure("bleu", "vi", outputs, references)["bleu"].scores()
    assert found == pytest.approx(BLEU().corpus_score(outputs, [references]).score)
    assert re.search(r"only in Unicode's normal form .* on lines 1, 4,", caplog.text)
    assert re.search(r"partly in Unicode's normal form .* on line 3,", caplog.text)


def test_rouge_lsum_splits_prose_only_when_asked():
    output, reference = "It rains. We stay in.", "We stay in. It rains."
    peer = RougeScorer(["rougeLsum"]).score(reference, output)["rougeLsum"].fmeasure
    assert score("rouge_lsum", "en", output, reference) == pytest.approx(100 * peer) != 100
    assert score("rouge_lsum:split=true", "en", output, reference) == 100


def test_a_mark_that_the_references_hold_too_stays_in_the_outputs():
    assert score("chrf", "en", "a <n> b\nc", "a <n> b\nc") == 100
