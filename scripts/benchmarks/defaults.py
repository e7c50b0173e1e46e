"""Makes the benchmarks' default data and model, once, in runs/benchmarks/.

    python -m scripts.benchmarks.defaults

The model is trained only until its outputs end at about the length of their references, since
those lengths decide what an update costs.
"""

import argparse
import sys
from pathlib import Path

from dorb_fairseq import DorbError
from dorb_fairseq.stages import Stages
from scripts.benchmarks import corpus

FOLDER = Path(__file__).resolve().parents[2] / "runs/benchmarks"
_SIZES = {"layers": 2, "embed_dim": 192, "ffn_embed_dim": 512, "attention_heads": 4}
SHAPE = {f"{side}_{name}": x for side in ("encoder", "decoder") for name, x in _SIZES.items()}
_TRAINING = (
    "--arch transformer --share-all-embeddings --dropout 0 --optimizer adam --clip-norm 1 "
    "--adam-betas (0.9,0.98) --lr 2e-3 --lr-scheduler polynomial_decay --warmup-updates 60 "
    "--total-num-update 500 --max-update 500 --batch-size 32 --num-workers 0 --log-format simple "
    "--disable-validation --no-epoch-checkpoints --no-save-optimizer-state "
    "--criterion label_smoothed_cross_entropy --label-smoothing 0.1 --distributed-world-size 1"
)


def data() -> Path:
    _stage("data", corpus.__file__, f"--out={FOLDER / 'data'}")
    return FOLDER / "data"


def checkpoint(data: Path) -> Path:
    flags = [f"--{name.replace('_', '-')}={size}" for name, size in SHAPE.items()]
    flags += [*_TRAINING.split(), f"--save-dir={FOLDER / 'model'}"]
    _stage("model", "-m", "fairseq_cli.train", str(data), *flags)
    return FOLDER / "model/checkpoint_last.pt"


def _stage(name: str, *arguments: str) -> None:
    def announce() -> None:
        print(f"making {FOLDER / name}, which later runs reuse", file=sys.stderr)

    try:
        Stages(FOLDER).run(name, [sys.executable, *arguments], on_start=announce)
    except DorbError as error:
        sys.exit(str(error))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only-data", action="store_true", help="train no model")
    print(data() if parser.parse_args().only_data else checkpoint(data()))


if __name__ == "__main__":
    main()
