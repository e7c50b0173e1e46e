import pytest
import torch

from dorb_fairseq.rewards.learned import frozen

WORDS = "ant bee cat dog eel fox gnu hen who what is the a . ? ##s < > [ ] / sep"
TOKENS = f"[PAD] [UNK] [CLS] [SEP] [MASK] {WORDS}".split()
NLI = ["neutral", "contradiction", "ENTAILMENT"]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Saves a random BERT with this head, and gives its folder. It reads 64 tokens."""
    import transformers

    folders = {}

    def save(head="ForSequenceClassification", labels=NLI):
        if (key := (head, *labels)) not in folders:
            config = transformers.BertConfig(
                vocab_size=len(TOKENS),
                hidden_size=32,
                intermediate_size=32,
                num_hidden_layers=2,
                num_attention_heads=2,
                max_position_embeddings=64,
                initializer_range=0.3,  # so that scores differ widely
                id2label=dict(enumerate(labels)),
            )
            folders[key] = folder = tmp_path_factory.mktemp("model")
            torch.manual_seed(0)
            getattr(transformers, f"Bert{head}")(config).save_pretrained(folder)
            (folder / "vocab.txt").write_text("\n".join(TOKENS))
        return folders[key]

    return save


@pytest.fixture(scope="session")
def nli(tiny):
    return tiny()


@pytest.fixture(scope="session")
def qqp(tiny):
    return tiny(labels=["LABEL_0", "LABEL_1"])


@pytest.fixture(scope="session")
def reader(tiny):
    return tiny("ForQuestionAnswering", ["LABEL_0", "LABEL_1"])


@pytest.fixture
def batches():
    """The shape [rows, tokens] of every batch that a tiny model reads."""
    shapes = []

    def record(module, inputs, output):
        if type(module).__name__ == "BertEmbeddings":
            shapes.append(tuple(output.shape[:2]))

    with torch.nn.modules.module.register_module_forward_hook(record):
        yield shapes


@pytest.fixture(autouse=True)
def _no_model_outlives_its_test():
    yield
    frozen._in_use.clear()
