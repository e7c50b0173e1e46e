"""The `dorb` commands from Python. Each takes its flags as keyword arguments, and raises DorbError.

A flag's dashes are underscores, a switch is True, and several values are a list.
"""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dorb_fairseq.errors import DorbError

_REWARD_FLAGS = ("rewards", "keep", "metrics")


def tune(config: str | Path | None = None, /, **flags: Any) -> dict[str, Any]:
    """Returns what `verdict.json` holds. `config` is a YAML file, whose flags the others replace.

    A reward may be a function. In `keep`, a pair of a function and its floor may be too.
    """
    import json

    from dorb_fairseq.cli.tune import outcome_of
    from dorb_fairseq.outcome import to_json
    from dorb_fairseq.tuning.workshop import FUNCTIONS_FOLDER, require_own_folder

    first = [str(config)] if config else []
    files: dict[Path, bytes] = {}
    out = _parse(["tune", *first], _with_specs(flags, Path(), {})).out
    args = _parse(["tune", *first], _with_specs(flags, out / FUNCTIONS_FOLDER, files))
    require_own_folder(out, args.given)
    _write(files)
    return json.loads(to_json(outcome_of(args)[0]))


def generate(inputs: Sequence[str] | None = None, /, **flags: Any) -> list[str]:
    """An output for each of the `inputs`, or for each of `input` or of `data` and `split`."""
    from dorb_fairseq.cli.generate import outputs_of
    from dorb_fairseq.example import Example

    given = None if inputs is None else [Example(text, []) for text in _texts(inputs, "inputs")]
    if given is not None and flags.keys() & {"input", "split"}:
        raise DorbError("give the inputs in one way: as a list, as input, or as data and split")
    with _parsed(["generate"], flags if given is None else flags | {"input": "-"}) as args:
        return outputs_of(args, given) if given != [] else []


def score(**flags: Any) -> dict[str, float]:
    """Each metric's score. `hyp` and the others name files, as for `dorb score`."""
    from dorb_fairseq.cli.score import measure_files

    with _parsed(["score"], flags) as args:
        return {name: x.scores()[0] for name, x in measure_files([args.hyp], args).items()}


def prepare(format: str = "table", /, **flags: Any) -> Path:
    """Returns the folder."""
    args = _parse(["prepare", format], flags)
    args.run(args)
    return args.out


def _parse(command: list[str], flags: dict[str, Any]) -> Namespace:
    from dorb_fairseq.cli import build_parser
    from dorb_fairseq.tuning.settings import from_values, to_words

    return build_parser(raises=True).parse_args([*command, *to_words(from_values(flags))])


@contextmanager
def _parsed(command: list[str], flags: dict[str, Any]) -> Iterator[Namespace]:
    files: dict[Path, bytes] = {}
    with tempfile.TemporaryDirectory() as folder:
        args = _parse(command, _with_specs(flags, Path(folder), files))
        _write(files)
        yield args


def _with_specs(flags: dict[str, Any], folder: Path, files: dict[Path, bytes]) -> dict[str, Any]:
    """With each function as the spec of a file in the `folder`, which is added to `files`."""
    names: dict[int, str] = {}  # by the function's id

    def is_pair(value: Any) -> bool:
        is_two = isinstance(value, tuple) and len(value) == 2
        return is_two and callable(value[0]) and not callable(value[1])

    def spec(reward: Any) -> Any:
        if is_pair(reward):
            return f"{spec(reward[0])}:floor={reward[1]}"
        if not callable(reward):
            return reward
        name = getattr(reward, "__name__", type(reward).__name__).replace("<lambda>", "reward")
        name = names.setdefault(
            id(reward), f"{name}_{len(names) + 1}" if name in names.values() else name
        )
        return _as_file(reward, name, folder, files)

    def specs(flag: str, value: Any) -> Any:
        is_one = not isinstance(value, list | tuple) or (flag == "keep" and is_pair(value))
        return spec(value) if is_one else list(map(spec, value))

    return {name: specs(name, x) if name in _REWARD_FLAGS else x for name, x in flags.items()}


def _as_file(
    function: Callable[..., Any], name: str, folder: Path, files: dict[Path, bytes]
) -> str:
    """The training process cannot import a notebook. The file's name changes with the function."""
    import hashlib

    import cloudpickle

    try:
        pickled = cloudpickle.dumps(function)
    except Exception as error:  # each object that it holds may refuse in its own way
        raise DorbError(
            f"the reward {name} cannot be sent to the training process ({error}): "
            "save it in a file, and name it as FILE.py:function"
        ) from error
    # One that can be imported is pickled by its name alone.
    module = sys.modules.get(getattr(function, "__module__", "__main__"))
    source = getattr(module, "__file__", None) if module is not sys.modules["__main__"] else None
    digest = hashlib.sha256(pickled + (Path(source).read_bytes() if source else b""))
    path = folder / f"{name}_{digest.hexdigest()[:8]}.py"
    files[path.with_suffix(".pickle")] = pickled
    files[path] = (
        "import pathlib, pickle\n\n"
        f"{name} = pickle.loads(pathlib.Path(__file__).with_suffix('.pickle').read_bytes())\n"
    ).encode()
    return f"{path}:{name}"


def _write(files: dict[Path, bytes]) -> None:
    from dorb_fairseq.files import write_whole

    for path, content in files.items():
        write_whole(path, content)


def _texts(texts: Sequence[str], name: str) -> list[str]:
    if isinstance(texts, str | Path) or not all(isinstance(text, str) for text in texts):
        raise DorbError(f"{name} must be a list of texts, even for one")
    return list(texts)
