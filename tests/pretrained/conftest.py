import functools
import json
from types import SimpleNamespace

import pytest

from dorb_fairseq.cli import main
from tests import tiny_causal, tiny_seq2seq, toy


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """`pretrained(KIND)` has a model's `folder`, `data` in its vocabulary, and `flags` for both."""
    root = tmp_path_factory.mktemp("pretrained")
    for split, count in (("train", 32), ("valid", 6)):
        rows = [{"source": s, "target": t} for s, t in toy.copy_pairs(count, seed=count)]
        (root / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))

    @functools.cache
    def make(kind):
        is_causal = kind in (*tiny_causal.KINDS, *tiny_causal.REAL)
        save = tiny_causal.save if is_causal else tiny_seq2seq.save
        folder = kind if "/" in kind else save(kind, root / kind)
        data = root / f"{kind.replace('/', '-')}-data"
        splits = f"--train {root}/train.jsonl --valid {root}/valid.jsonl --out {data}"
        assert main(f"prepare table {splits} --hf-tokenizer {folder} --prefix hen".split()) == 0
        arch = "hf_causal" if is_causal else "hf_seq2seq"
        flags = f"--task text_to_text --arch {arch} --hf-model {folder}"
        return SimpleNamespace(folder=folder, data=data, flags=flags)

    return make
