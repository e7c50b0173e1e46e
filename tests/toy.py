"""A toy translation task, tiny models, and fairseq's programs run inside the test's process."""

import io
import json
import random
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import sacrebleu
import torch
from fairseq import options, tasks
from fairseq_cli import generate as generate_cli
from fairseq_cli import preprocess as preprocess_cli
from fairseq_cli import train as train_cli

import dorb_fairseq
from dorb_fairseq.prepared import read_examples
from dorb_fairseq.text.lines import from_one_line
from tests import configs

dorb_fairseq.register()

ROOT = Path(__file__).parents[1]
REWARDS = Path(__file__).with_name("toy_rewards.py")
RUN_FILES = ["bandit.jsonl", "progress.json", "checkpoint_best.pt", "checkpoint_last.pt"]
WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"]

_SIZES = " ".join(
    f"--{side}-layers 2 --{side}-embed-dim 16 --{side}-ffn-embed-dim 24 --{side}-attention-heads 2"
    for side in ("encoder", "decoder")
)
TRANSFORMER = f"--arch transformer {_SIZES}"
BART = f"--arch bart_base {_SIZES}"
MBART = f"--arch mbart_base {_SIZES} --encoder-normalize-before --decoder-normalize-before"
MBART_TASK = "--task translation_from_pretrained_bart --langs en,de -s en -t de"
LSTM = (
    "--arch lstm --encoder-embed-dim 16 --decoder-embed-dim 16 --decoder-out-embed-dim 16 "
    "--encoder-bidirectional --encoder-layers 2 --decoder-layers 2"
)


def binarize(folder, splits):
    """Makes a data-bin with `fairseq-preprocess`, from {split: [(source, target), ...]}."""
    folder.mkdir(parents=True, exist_ok=True)
    flags = ["-s", "en", "-t", "de", "--joined-dictionary", "--destdir", str(folder / "bin")]
    for split, pairs in splits.items():
        for side, lang in enumerate(("en", "de")):
            lines = "".join(f"{pair[side]}\n" for pair in pairs)
            (folder / f"{split}.{lang}").write_text(lines, encoding="utf-8")
        flags += [f"--{split}pref", str(folder / split)]
    preprocess_cli.main(options.get_preprocessing_parser().parse_args(flags))
    return folder / "bin"


def copy_pairs(count, seed):
    rng = random.Random(seed)
    sentences = [" ".join(rng.choices(WORDS, k=rng.randint(2, 6))) for _ in range(count)]
    return [(sentence, sentence) for sentence in sentences]


def training_flags(data, flags):
    defaults = "--optimizer adam --lr 1e-3 --batch-size 8 --num-workers 0 --cpu --log-format json"
    return [str(data), *f"--user-dir dorb_fairseq {defaults} {flags}".split()]


def parse(data, flags):
    return options.parse_args_and_arch(options.get_training_parser(), training_flags(data, flags))


def parse_generation(flags):
    parser = options.get_generation_parser()
    parser.add_argument("--arch", default="wav2vec2")  # as `fairseq-generate` itself does
    return options.parse_args_and_arch(parser, flags.split())


def build(data, flags):
    """An untrained model, its criterion, and the validation set as one batch."""
    args = parse(data, flags)
    torch.manual_seed(0)
    task = tasks.setup_task(args)
    model = task.build_model(args)
    if args.bpe or args.tokenizer:  # only these need the whole config
        args = configs.convert(args).criterion
    return model, task.build_criterion(args), validation_batch(task)


def validation_batch(task):
    task.load_dataset("valid")
    dataset = task.dataset("valid")
    return dataset.collater([dataset[index] for index in range(len(dataset))])


def train(data, save_dir, flags):
    args = parse(data, f"--save-dir {save_dir} --no-epoch-checkpoints {flags}")
    train_cli.main(configs.convert(args))
    return save_dir / "checkpoint_last.pt"


def generate(data, checkpoint, flags, kind="H"):
    """The S-, T-, H- or D- lines of `fairseq-generate` on the validation set, by id."""
    flags = f"{data} --path {checkpoint} --gen-subset valid --cpu --num-workers 0 {flags}"
    with redirect_stdout(io.StringIO()) as output:
        generate_cli.main(configs.convert(parse_generation(flags)))
    rows = [x.split("\t") for x in output.getvalue().split("\n") if x.startswith(f"{kind}-")]
    return {int(row[0][2:]): row[-1] for row in rows}


def run_program(name, *arguments, **kwargs):
    """Runs an installed program, and returns its exit code and all that it printed."""
    command = [str(Path(sys.executable).with_name(name)), *map(str, arguments)]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600, **kwargs
    )
    return done.returncode, done.stdout


def train_in_two_processes(data, flags, **kwargs):
    launch = "--nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    launch += " --local-addr=127.0.0.1 -m fairseq_cli.train"
    flags = training_flags(data, f"--distributed-world-size 2 --distributed-backend gloo {flags}")
    code, output = run_program("torchrun", *launch.split(), *flags, **kwargs)
    assert code == 0, output


def run_log(save_dir):
    return [json.loads(line) for line in (save_dir / "bandit.jsonl").read_text().splitlines()]


def verdict(save_dir):
    return json.loads((save_dir / "progress.json").read_text())["verdict"]


def assert_judged_as_generated(data, save_dir, task, flags):
    """The verdict's chrF for the last model is sacreBLEU's, on what `fairseq-generate` prints."""
    flags = f"--user-dir dorb_fairseq --task {task} {flags}"
    outputs = generate(data, save_dir / "checkpoint_last.pt", flags, kind="D")
    outputs = {index: from_one_line(line) for index, line in outputs.items()}
    references = [example.references[0] for example in read_examples(data, "valid")]
    chrf = sacrebleu.corpus_chrf([outputs[x] for x in range(len(references))], [references]).score
    assert chrf > 0
    assert verdict(save_dir)["candidates"][-1]["scores"]["chrf"] == pytest.approx(chrf)
    return list(outputs.values())


def updates_of(checkpoint):
    return torch.load(checkpoint)["optimizer_history"][-1]["num_updates"]


def trained_weights(checkpoint):
    """Less what fairseq fills at load time: uninitialised memory and copies for its fast path."""
    weights = torch.load(checkpoint)["model"]
    skipped = ("_float_tensor", "_weight", "_bias")
    return {name: tensor for name, tensor in weights.items() if not name.endswith(skipped)}


def assert_same_weights(one, other):
    torch.testing.assert_close(trained_weights(one), trained_weights(other), rtol=0, atol=0)
