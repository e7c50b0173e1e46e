import io
import json
import math
import traceback
from contextlib import redirect_stderr, redirect_stdout
from itertools import count, pairwise
from pathlib import Path
from unittest.mock import patch

import pytest
from fairseq import options

from dorb_fairseq import cli, stages
from dorb_fairseq.training.update import Update
from tests import configs, toy
from tests.pretrained.conftest import pretrained  # noqa: F401


class Programs:
    """The real programs inside the test's process, less the seconds that each takes to start."""

    def __init__(self):
        self.trainings = {}  # the flags of each, by the name of its folder
        self.count = 0
        self.nan_from = 0  # the batch from which gradients are not finite
        self.before_training = lambda name, flags: None

    def __call__(self, command, folder, env, out, err, lock):
        program, *arguments = command
        self.count += 1
        printed, said = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
        with redirect_stdout(printed), redirect_stderr(said):
            try:
                status = cli.main(arguments) if program == "dorb" else self._train(arguments)
            except Exception:
                traceback.print_exc()
                status = 1
        out.write(printed.buffer.getvalue())
        err.write(said.getvalue().encode())
        return status, 1

    def _train(self, arguments):
        flags = dict(pairwise([*arguments, ""]))
        name = Path(flags["--save-dir"]).name
        self.before_training(name, flags)
        self.trainings[name] = flags
        args = options.parse_args_and_arch(options.get_training_parser(), arguments)
        batches, forward = count(1), Update.__call__

        def spoiled(*args):
            loss, sums = forward(*args)
            return loss * (math.nan if 0 < self.nan_from <= next(batches) else 1), sums

        with patch.object(Update, "__call__", spoiled):
            toy.train_cli.main(configs.convert(args))
        return 0


@pytest.fixture
def programs(monkeypatch, in_tmp_path):
    monkeypatch.setattr(stages, "run_program", programs := Programs())
    return programs


@pytest.fixture(scope="session")
def stock(copy_data, fine_tune, tmp_path_factory):
    """The flags for the half-trained model of `fine_tune`, and its data with a test split."""
    folder = tmp_path_factory.mktemp("stock")
    splits = {"train": toy.copy_pairs(88, 1), "valid": toy.copy_pairs(40, 2)}
    data = toy.binarize(folder, splits | {"test": toy.copy_pairs(60, 3)})
    assert (data / "dict.de.txt").read_text() == (copy_data / "dict.de.txt").read_text()
    return {"model": fine_tune.split()[-3], "data": data, "max_len_b": 10, "beam": 2, "cpu": True}


@pytest.fixture
def table(tmp_path):
    pairs = dict(toy.copy_pairs(150, 1)).items()
    rows = ({"source": x, "target": y, "kind": f"<i>{len(x.split()) % 2}"} for x, y in pairs)
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "pairs.jsonl"
