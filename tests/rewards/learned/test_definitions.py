"""Each score against plain transformers calls, one text at a time."""

import functools

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from dorb_fairseq.rewards import Example, load_reward
from dorb_fairseq.rewards.learned.classifiers import as_premise

ANIMALS = ["ant", "bee", "cats", "dog", "eel", "fox", "gnu", "hen"]
texts = st.lists(st.sampled_from(ANIMALS), min_size=1, max_size=12).map(" ".join)
cases = st.lists(st.tuples(texts, st.lists(texts, min_size=1, max_size=3)), min_size=1, max_size=4)
close = functools.partial(pytest.approx, rel=1e-4)
reward = functools.cache(load_reward)


@functools.cache
def plain(folder, kind):
    model = getattr(transformers, f"AutoModel{kind}").from_pretrained(folder)
    return transformers.AutoTokenizer.from_pretrained(folder), model.requires_grad_(False)


def logits(folder, first, second):
    tokenizer, model = plain(folder, "ForSequenceClassification")
    return model(**tokenizer(first, second, return_tensors="pt")).logits[0]


def entails(folder, premise, hypothesis):
    return logits(folder, premise, hypothesis).softmax(0)[2].item()


def scores(spec, cases):
    return reward(spec)([output for output, _ in cases], [Example("", r) for _, r in cases])


def words(count):
    """Of one token each, and with no period."""
    return [ANIMALS[n * n // 3 % 8].removesuffix("s") for n in range(count)]


@settings(max_examples=10)
@given(cases, st.booleans())
def test_entailment(nli, cases, cap):
    def pair(output, reference):
        ratio = len(output.split()) / len(reference.split())
        return entails(nli, reference, output) * (min(ratio, 1) if cap else ratio)

    expected = [max(pair(output, r) for r in references) for output, references in cases]
    spec = f"entailment:model={nli}:batch_size=3{'' if cap else ':cap=false'}"
    assert scores(spec, cases) == close(expected)


def test_only_capped_entailment_drops_repeated_sentences(nli):
    case = [("The cat. A dog. the cat", ["ant " * 8])]
    capped = entails(nli, "ant " * 8, "The cat. A dog.") * 4 / 8
    uncapped = entails(nli, "ant " * 8, "The cat. A dog. the cat") * 6 / 8
    assert scores(f"entailment:model={nli}", case) == close([capped])
    assert scores(f"entailment:model={nli}:cap=false", case) == close([uncapped])


@pytest.mark.parametrize(
    ("labels", "option", "probability"),
    [
        (["LABEL_0"], "", lambda x: x.sigmoid()[0]),
        (["LABEL_0", "LABEL_1"], "", lambda x: x.softmax(0)[1]),
        (["duplicate", "not_duplicate"], "", lambda x: x.softmax(0)[0]),
        (["LABEL_0", "LABEL_1"], ":label=label_0", lambda x: x.softmax(0)[0]),
    ],
)
def test_qpp(tiny, labels, option, probability):
    folder, references = tiny(labels=labels), ["who is the cat ?", "what is a dog ?"]
    expected = max(probability(logits(folder, r, "who is a bee ?")).item() for r in references)
    assert scores(f"qpp:model={folder}{option}", [("who is a bee ?", references)]) == close(
        [expected]
    )


@settings(max_examples=10)
@given(cases, st.sampled_from([1, None]))
def test_bertscore(nli, cases, layer):
    tokenizer, model = plain(nli, "")

    def embed(text):
        output = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
        return list(output.hidden_states[layer or -1][0])

    def matched(own, other):
        best = [max(torch.cosine_similarity(a, b, 0).item() for b in other) for a in own[1:-1]]
        return sum(best) / len(best)

    def f1(one, other):
        return 2 / (1 / matched(one, other) + 1 / matched(other, one))

    expected = [max(f1(embed(output), embed(r)) for r in refs) for output, refs in cases]
    assert scores(f"bertscore:model={nli}{':layer=1' if layer else ''}", cases) == close(expected)


def answer_probability(folder, question, paragraph, first, last):
    tokenizer, model = plain(folder, "ForQuestionAnswering")
    output = model(**tokenizer(question, paragraph, return_tensors="pt"))
    inside = slice(len(tokenizer.tokenize(question)) + 2, -1)
    start, end = (x[0, inside].softmax(0) for x in (output.start_logits, output.end_logits))
    return (start[first] * end[last]).item()


def qap(folder, question, context, answer, start):
    extras = {"context": context, "answer": answer, "answer_start": start}
    return reward(f"qap:model={folder}")([question], [Example("", [], extras)])[0]


@pytest.mark.parametrize(
    ("answer", "start", "first", "last"),
    [("the", 0, 0, 0), ("the cats", 14, 4, 6), (" cats ", 17, 5, 6), ("at", 5, 1, 1)],
)
def test_qap(reader, answer, start, first, last):
    context = "the cat is\n a the cats ."  # the cat is a the cat ##s .
    expected = answer_probability(reader, "who is a bee ?", context, first, last)
    assert qap(reader, "who is a bee ?", context, answer, start) == close(expected)


@pytest.mark.parametrize(("position", "window"), [(2, 0), (50, 36), (97, 69)])
@pytest.mark.parametrize("question", [["who"], words(40)])
def test_qap_cuts_a_long_paragraph_around_the_answer(reader, position, window, question):
    # Of 64 tokens, 3 are special and 30 are kept for the question, which leaves 31.
    tokens, first = words(100), position - window
    kept = " ".join(tokens[window : window + 31])
    expected = answer_probability(reader, " ".join(question[:30]), kept, first, first + 1)
    answer = " ".join(tokens[position : position + 2])
    assert qap(reader, " ".join(question), " ".join(tokens), answer, 4 * position) == close(
        expected
    )


def test_qap_keeps_the_start_of_an_answer_longer_than_the_window(reader):
    tokens = words(100)
    expected = answer_probability(reader, "who", " ".join(tokens[10:41]), 0, 30)
    assert qap(reader, "who", " ".join(tokens), " ".join(tokens[10:]), 40) == close(expected)


@pytest.mark.parametrize(
    ("source", "premise"),
    [
        (
            "<subject> Ann <predicate> birth place <object> U.S. "
            "<subject> Ann <predicate> age <object> 3",
            "Ann birth place U.S. Ann age 3.",
        ),
        ("It opened in <answer> 1932 </answer> at last.", "It opened in 1932 at last."),
        ("One <b>.\nTwo", "One <b>. Two"),
    ],
)
def test_a_premise_has_no_markers(source, premise):
    assert as_premise(source) == premise


def faithfulness(folder, output, source):
    return reward(f"faithfulness:model={folder}")([output], [Example(source, [])])[0]


def test_faithfulness_reads_a_short_source_and_the_output_whole(nli):
    source = "<subject> ant <predicate> is <object> a bee"
    expected = entails(nli, "ant is a bee.", "a cat. the dog.")
    assert faithfulness(nli, "a cat.\nthe dog.", source) == close(expected)


def test_faithfulness_finds_each_sentence_its_chunk_of_a_long_source(nli):
    # A sentence of 5 tokens leaves 56, and chunks start 42 apart; the last ends with the source.
    tokens, sentences = words(120), ["a cat is the dog", "the eel is a fox"]
    chunks = [" ".join(tokens[start : start + 56]) for start in (0, 42, 64)]
    expected = min(max(entails(nli, chunk, s) for chunk in chunks) for s in sentences)
    assert faithfulness(nli, "\n".join(sentences), " ".join(tokens)) == close(expected)


def test_an_output_cannot_write_a_special_token(nli):
    spelled, spaced = scores(
        f"entailment:model={nli}", [("a [SEP] bee", ["cat"]), ("a [ sep ] bee", ["cat"])]
    )
    assert spelled == close(spaced)
