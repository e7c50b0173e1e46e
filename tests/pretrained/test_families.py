"""Each family that the manual names, with its real configuration and tokenizer.

The weights are random and few, so only those small files are downloaded. mBART-50 and NLLB also
have stand-ins, as the other families do in the files beside this one.
"""

import json

import pytest
import torch
import transformers
from fairseq import checkpoint_utils

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from tests import tiny_seq2seq, toy

MBART_TAGS = {"src_lang": "en_XX", "tgt_lang": "de_DE"}
NLLB_TAGS = {"src_lang": "eng_Latn", "tgt_lang": "deu_Latn"}
FAMILIES = {
    "google-t5/t5-small": {},
    "google/flan-t5-small": {},
    "facebook/bart-large-cnn": {},
    "Helsinki-NLP/opus-mt-en-de": {},
    "google/pegasus-xsum": {},
    "facebook/mbart-large-50-many-to-many-mmt": MBART_TAGS,
    "facebook/nllb-200-distilled-600M": NLLB_TAGS,
    "mbart50": MBART_TAGS,
    "nllb": NLLB_TAGS,
}
PAIRS = [
    ("The baker sold 12 loaves.", "Der Mann verkaufte 12 Brote."),
    ("It is cold and wet today, and the dog stays in.", "Heute ist es kalt, und der Hund bleibt."),
    ("Where is it?", "Wo ist es?"),
]
SHRUNKEN = {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_heads": 2, "init_std": 0.3}
SHRUNKEN |= {"num_layers": 1, "num_decoder_layers": 1, "num_hidden_layers": 1}
SHRUNKEN |= {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 24))
}
LIMIT = 6


def from_hub(auto_class, name, **options):
    try:
        return auto_class.from_pretrained(name, **options)
    except OSError:
        pytest.skip(f"needs the configuration and tokenizer of {name} from the Hugging Face hub")


def save_shrunken(name, folder):
    if "/" not in name:
        return tiny_seq2seq.save(name, folder)
    config = from_hub(transformers.AutoConfig, name)
    config.update({key: size for key, size in SHRUNKEN.items() if hasattr(config, key)})
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if "flan" in name:  # whose weights, unlike its config, have an output layer of their own
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight))
    model.save_pretrained(folder)
    from_hub(transformers.AutoTokenizer, name).save_pretrained(folder)
    return folder


def prepare(folder, tokenizer):
    for side, lang in enumerate(("en", "de")):
        (folder / f"all.{lang}").write_text("".join(f"{pair[side]}\n" for pair in PAIRS))
    files = f"{folder}/all.en {folder}/all.de"
    flags = f"--train {files} --valid {files} --source-lang en --target-lang de --out {folder}/data"
    return main(f"prepare parallel {flags} --hf-tokenizer {tokenizer}".split())


@torch.no_grad()
def assert_same_logits(model, batch, folder, **languages):
    """Gives transformers' own model, tokenizer and inputs."""
    own = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **languages)
    sources, targets = zip(*(PAIRS[index] for index in batch["id"]), strict=True)
    inputs = tokenizer(list(sources), text_target=list(targets), padding=True, return_tensors="pt")
    assert batch["target"].equal(inputs.labels)
    real, shared = (
        inputs.labels != tokenizer.pad_token_id,
        min(len(tokenizer), own.config.vocab_size),
    )
    ours = model.eval()(**batch["net_input"])[0][real][:, :shared]
    torch.testing.assert_close(ours, own(**inputs).logits[real][:, :shared], rtol=0, atol=2e-4)
    del inputs["labels"]
    return own, tokenizer, inputs


def assert_scores_are_not_scaled(model, batch):
    """transformers 5.0 scales Flan-T5's as T5's, so comparing with it would show nothing."""
    states, network = [], model.network
    with network.decoder.final_layer_norm.register_forward_hook(lambda *x: states.append(x[-1])):
        scores = model(**batch["net_input"])[0][..., :100]
    torch.testing.assert_close(scores, states[0] @ network.lm_head.weight[:100].T)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_prepared_trained_by_rl_and_exported(tmp_path, name):
    start, data, languages = (
        save_shrunken(name, tmp_path / "start"),
        tmp_path / "data",
        FAMILIES[name],
    )
    if languages:
        pytest.importorskip("langcodes", reason="needs the hf extra")
    assert prepare(tmp_path, start) == 0
    flags = (
        f"--task wmt --arch hf_seq2seq --criterion scst --rewards chrf --max-output-length {LIMIT} "
        "--advantage leave_one_out --samples 4 --mle-weight 0 --max-update 1 --disable-validation"
    )
    model, criterion, batch = toy.build(data, flags)
    assert_same_logits(model, batch, start, **languages)
    if "flan" in name:
        assert_scores_are_not_scaled(model, batch)
    references = [PAIRS[index][1] for index in batch["id"]]
    assert criterion.codec.texts(batch["target"], batch["examples"]) == references

    checkpoint = toy.train(data, tmp_path / "run", flags)
    moments = torch.load(checkpoint)["last_optimizer_state"]["state"]
    trained = [key for key, weight in model.named_parameters() if weight.requires_grad]
    frozen = {key for key, _ in model.named_parameters()} - set(trained)
    assert all("embed_positions" in key for key in frozen)
    assert len(moments) == len(trained)
    # A key's bias shifts all of a query's scores alike, so its true gradient is 0.
    idle = [key for index, key in enumerate(trained) if not moments[index]["exp_avg"].any()]
    assert all(key.endswith("k_proj.bias") for key in idle)

    assert main(f"export {checkpoint} --out {tmp_path}/exported".split()) == 0
    (model,), _, _ = checkpoint_utils.load_model_ensemble_and_task([str(checkpoint)])
    own, _, inputs = assert_same_logits(model, batch, tmp_path / "exported")
    with torch.no_grad():
        greedy = criterion.sampler.policy(model, batch).greedy().tokens
    assert own.generate(**inputs, max_new_tokens=LIMIT + 1)[:, 1:].equal(greedy)


@pytest.mark.parametrize(
    ("kind", "langs", "tags"),
    [
        ("mbart50", ("en", "de"), ["en_XX", "de_DE"]),
        ("nllb", ("ar", "zh-tw"), ["arb_Arab", "zho_Hant"]),
        ("nllb", ("ace_latn", "pbt_arab"), ["ace_Latn", "pbt_Arab"]),
    ],
)
def test_language_codes_become_the_tokenizers_tags(tmp_path, kind, langs, tags):
    pytest.importorskip("langcodes", reason="needs the hf extra")
    name = str(tiny_seq2seq.save(kind, tmp_path / kind))
    TokenizerVocabulary(name, langs=langs).save(tmp_path, langs)
    saved = TokenizerVocabulary(str(tmp_path / "tokenizer"))
    assert [saved.symbols[ids("ant")[0]] for ids in (saved.source_ids, saved.ids)] == tags
    for lang in ("source", "gsw"):  # Swiss German is not German
        with pytest.raises(DorbError, match=f"has no tag for the language '{lang}'"):
            TokenizerVocabulary(name, langs=(lang, "de"))


@pytest.mark.parametrize("name", ["facebook/mbart-large-cc25", "mbart25"])
def test_mbart_25_is_refused(tmp_path, capsys, name):
    source = name if "/" in name else tiny_seq2seq.save(name, tmp_path / name)
    from_hub(transformers.AutoTokenizer, source, **MBART_TAGS).save_pretrained(tmp_path / "start")
    assert prepare(tmp_path, tmp_path / "start") == 1
    assert "does not end a text with EOS" in capsys.readouterr().err


@pytest.mark.slow
def test_a_decoder_only_model_lends_its_tokenizer_and_names_its_arch(tmp_path):
    from_hub(transformers.AutoConfig, "openai-community/gpt2")
    assert prepare(tmp_path, "openai-community/gpt2") == 0
    with pytest.raises(DorbError, match=r"is not an encoder-decoder.*takes --arch hf_causal"):
        toy.build(tmp_path / "data", "--task wmt --arch hf_seq2seq")
    model, criterion, batch = toy.build(
        tmp_path / "data", f"--task wmt {toy.TRANSFORMER} --criterion scst"
    )
    assert criterion(model, batch)[0].isfinite()


def test_marian_with_two_vocabularies_is_refused(tmp_path, capsys):
    start = tiny_seq2seq.save("marian", tmp_path / "start")
    (start / "target_vocab.json").write_text((start / "vocab.json").read_text())
    settings = start / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"separate_vocabs": True}))
    assert prepare(tmp_path, start) == 1
    assert "one vocabulary for each side" in capsys.readouterr().err
