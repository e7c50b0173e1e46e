"""fairseq's `speech_to_text` task, on generated features that spell their words."""

import numpy as np
import pytest
import torch

from tests import toy

MODEL = (
    "--task speech_to_text --arch s2t_transformer_xs --encoder-layers 1 --decoder-layers 1 "
    "--encoder-embed-dim 16 --encoder-ffn-embed-dim 24 --conv-channels 16 --dropout 0"
)
FRAMES_A_WORD = 8


def write_corpus(folder, has_tags):
    (folder / "dict.txt").write_text("".join(f"{x} 1\n" for x in [*toy.WORDS, "<lang:de>"]))
    (folder / "config.yaml").write_text(
        f"vocab_filename: dict.txt\ninput_feat_per_channel: 8\nprepend_tgt_lang_tag: {has_tags}\n"
    )
    for split, count in (("train", 16), ("valid", 4)):
        rows = ["id\taudio\tn_frames\ttgt_text\ttgt_lang"]
        for number, (text, _) in enumerate(toy.copy_pairs(count, seed=count)):
            words = [toy.WORDS.index(word) for word in text.split()]
            frames = np.eye(8, dtype=np.float32)[words].repeat(FRAMES_A_WORD, axis=0)
            np.save(path := folder / f"frames-{split}-{number}.npy", frames)
            rows.append(f"{number}\t{path}\t{len(frames)}\t{text}\tde")
        (folder / f"{split}.tsv").write_text("\n".join(rows) + "\n")
    return folder


@pytest.mark.parametrize("has_tags", [False, True])
def test_rewards_see_the_transcripts_and_limits_follow_them(tmp_path, has_tags):
    data = write_corpus(tmp_path, has_tags)
    model, criterion, batch = toy.build(data, f"{MODEL} --criterion scst --rewards cider")
    reader, texts = criterion.codec, [text for text, _ in toy.copy_pairs(4, seed=4)]
    examples = reader.examples(batch)
    assert [(x.source, x.references) for x in examples] == [("", [texts[i]]) for i in batch["id"]]
    assert {example.lang for example in examples} == {"de" if has_tags else None}

    policy = criterion.sampler.policy(model.eval(), batch)
    assert policy.rules.forced.size(1) == int(1.5 * batch["target"].size(1) + 10) + 1
    samples = policy.sample(1)
    assert (policy.is_chosen(samples)[:, 0] != has_tags).all()
    assert not any("<lang" in text for text in reader.texts(samples.tokens, examples))


@pytest.mark.parametrize(("criterion", "has_tags"), [("scst", True), ("apdc", False)])
def test_the_rl_term_alone_trains_every_weight(tmp_path, criterion, has_tags):
    data = write_corpus(tmp_path, has_tags)
    flags = f"{MODEL} --criterion {criterion} --rewards chrf --mle-weight 0 --prior none"
    checkpoint = toy.train(data, tmp_path / "run", f"{flags} --max-update 2 --sample-max-len-b 2")
    # fairseq's encoder also holds copies for its fast path, such as `fc1_weight`, which none reads.
    names = dict(toy.build(data, flags)[0].named_parameters())
    trained = [name for name in names if name.endswith((".weight", ".bias"))]
    moments = torch.load(checkpoint)["last_optimizer_state"]["state"].values()
    assert len(moments) == len(trained)
    assert all(moment["exp_avg"].any() for moment in moments)
