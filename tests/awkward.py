"""Texts that tokenizers tend to change, and their way through a prepared folder."""

from fairseq import tasks
from hypothesis import strategies as st
from omegaconf import OmegaConf

from dorb_fairseq.example import Example
from dorb_fairseq.prepared import read_manifest
from dorb_fairseq.prepared.build import Settings, build_folder
from dorb_fairseq.rewards.loading import load_reward
from dorb_fairseq.tasks.codec import build_codec
from tests import toy

TEXTS = [
    "def add(a, b):\n    return a + b",
    "  an indent on the first line\r\n\tand a tab, then a last break\n",
    "two  spaces, a no-break\xa0one and a wide\u3000one ",
    "its 'mixed reality' on .NET , isn 't it ?",
    "one \x85 two\u2028three\x0cfour\x0bfive\x1csix",
    "a bar▁of ▁ blocks, a ￭ joiner and a \0 byte",
    "not <s> nor </s> nor <pad>, <unk>, <mask>, <0x0A>, <U+000A>, <slot-0> or madeupword0000",
    "pictures ␊ and ␛␉ and a back\\nslash",
]
SPACES = [" ", " ", "  ", "\n", "\r\n", "\t", "\xa0", "\u3000", "\x85", "\u2028", "\x0b", "\x1f"]
_LOOKALIKES = "▁ ￭ \0 <s> </s> <pad> <unk> <mask> <|endoftext|> <0x0A> <U+000A> <slot-0> Ġ @@ ⁇"
WORDS = ["the", "mill", "is", "green", ".", "'s", "(", "1.5", "NET"]
METRICS = ["bleu", "chrf", "rouge_1", "rouge_2", "rouge_l", "rouge_lsum", "ter"]


def texts_of(*parts):
    return st.lists(st.sampled_from(parts), max_size=12).map("".join)


any_text = st.lists(
    st.sampled_from([*SPACES, *WORDS])
    | st.sampled_from([*_LOOKALIKES.split(" "), "<sep>", "<extra_id_0>"])
    | st.characters(codec="utf-8"),
    max_size=12,
).map("".join)


def prepare(folder, texts, vocabulary, **options):
    """Each text is a source and its own reference, in training and in validation."""
    examples = [Example(text, [text]) for text in texts]
    settings = Settings("text_to_text", "source", "en", 600, 999, (), vocabulary, options)
    return build_folder({"train": examples, "valid": examples}, folder, settings)


def open_task(folder):
    config = {
        "task": {"_name": read_manifest(folder).task, "data": str(folder)},
        "dataset": {"train_subset": "train", "dataset_impl": None, "required_seq_len_multiple": 1},
        "common_eval": {"post_process": None},
    }
    return tasks.setup_task(OmegaConf.create(config).task)


def read_back(folder):
    """The validation set's sources and targets, as rewards would get them from a model."""
    task = open_task(folder)
    batch = toy.validation_batch(task)
    reader = build_codec(task, None, None, "en")
    order = batch["id"].argsort()
    examples = [batch["examples"][row] for row in order]
    sides = (batch["net_input"]["src_tokens"], batch["target"])
    return [reader.texts(tokens[order], examples) for tokens in sides]


def lowest_rewards(outputs, references):
    examples = [Example("", [reference]) for reference in references]
    return {name: min(load_reward(name, "en")(outputs, examples)) for name in METRICS}
