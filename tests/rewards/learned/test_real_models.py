"""Small pretrained models rank outputs as a reader would."""

import os

import huggingface_hub
import pytest

from dorb_fairseq.rewards import Example, load_reward

NLI = "cross-encoder/nli-MiniLM2-L6-H768"
READER = "distilbert/distilbert-base-cased-distilled-squad"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

TRUE = "Alan Bean was born in Wheeler, Texas, and worked as a test pilot."
BEAN = Example(
    "<subject> Alan Bean <predicate> birth place <object> Wheeler, Texas "
    "<subject> Alan Bean <predicate> occupation <object> Test pilot",
    ["Alan Bean, a test pilot, was born in Wheeler, Texas."],
)
PARAGRAPH = (
    "The harbour bridge was designed by Mary Holt.\nIt opened in 1932, after eight years of "
    "work, and today it carries six lanes of traffic."
)


def on_hub(name):
    """Skips only if the files cannot be had, so that a failure to load them still fails."""
    try:
        huggingface_hub.hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"needs {name} from the Hugging Face hub: {type(error).__name__}")
    return name


def scores(spec, example, *outputs):
    return load_reward(spec)(outputs, [example] * len(outputs))


@pytest.mark.parametrize("model", ["trained", "ranker"])
def test_a_paraphrase_outscores_an_unrelated_question(model):
    # A search ranker is a real model of one logit, and stands in where no classifier is at hand.
    name = on_hub(RANKER) if model == "ranker" else os.environ.get("DORB_TEST_QPP_MODEL")
    if not name:
        pytest.skip("needs a folder from scripts/train_paraphrase.py in DORB_TEST_QPP_MODEL")
    paraphrase, unrelated = scores(
        f"qpp:model={name}",
        Example("", ["How can I learn to play the guitar?"]),
        "What is the best way to learn guitar?",
        "Why did the Roman Empire fall?",
    )
    assert paraphrase > 10 * unrelated


@pytest.mark.slow
def test_the_true_question_outscores_another_about_the_paragraph():
    qap = load_reward(f"qap:model={on_hub(READER)}:max_length=128")
    questions = {"1932": "When did the bridge open?", "Mary Holt": "Who designed the bridge?"}
    # The second is cut to fit.
    for context in (PARAGRAPH, "Gulls nest on the cliffs. " * 30 + PARAGRAPH):
        for answer, question in questions.items():
            extras = {"context": context, "answer": answer, "answer_start": context.index(answer)}
            (other,) = set(questions.values()) - {question}
            true, false = qap([question, other], [Example("", [], extras)] * 2)
            assert true > 100 * false
            assert true > 0.5 or context != PARAGRAPH


@pytest.mark.slow
@pytest.mark.parametrize("name", ["entailment", "faithfulness"])
def test_a_changed_fact_loses_and_padding_does_not_pay(name):
    padded = [f"{TRUE} He also wrote many famous novels.", f"{TRUE} {TRUE} {TRUE}"]
    changed = TRUE.replace("Wheeler, Texas", "Paris, France")
    true, false, invented, repeated = scores(
        f"{name}:model={on_hub(NLI)}", BEAN, TRUE, changed, *padded
    )
    assert true > 0.8 > 0.2 > max(false, invented)
    assert repeated == true


def test_a_short_output_does_not_win_entailment_even_if_repeated():
    outputs = [TRUE, "Alan Bean was born.", "Alan Bean was born. " * 3]
    whole, part, repeated = scores(f"entailment:model={on_hub(NLI)}", BEAN, *outputs)
    assert part == repeated <= 4 / 10 < whole


def test_bertscore_prefers_a_paraphrase_and_not_padding():
    outputs = [BEAN.references[0], TRUE, f"{TRUE} And so on and so forth.", "The soup is cold."]
    same, paraphrase, padded, unrelated = scores(
        f"bertscore:model={on_hub(ENCODER)}", BEAN, *outputs
    )
    assert pytest.approx(1) == same > paraphrase > padded > unrelated
