"""A user's own program as a reward, for a metric whose dependencies clash with ours."""

import json
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards.function import OwnReward, checked_scores
from dorb_fairseq.rewards.process import DEFAULT_TIMEOUT, LineProcess

PROTOCOL_VERSION = 1


class Command(OwnReward):
    """Writes each batch to the program as a line of JSON, and reads a line with its scores."""

    def __init__(self, lang: str, *, run: str = "", timeout: float = DEFAULT_TIMEOUT) -> None:
        try:
            words = shlex.split(run)
        except ValueError as error:
            raise DorbError(f"cannot split run into words: {error}") from error
        if not words:
            raise DorbError("name the program, as in command:run='python server.py'")
        if words[0].startswith("~"):
            words[0] = str(Path(words[0]).expanduser())
        if shutil.which(words[0]) is None:
            raise DorbError(f"{words[0]} is not an executable file, or is not on the PATH")
        if not timeout > 0:
            raise DorbError("timeout must be a positive number of seconds")
        self._process = LineProcess(f"`{run}`", words, timeout)
        self.settings = f"command:{run}"

    def _score(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        request = {
            "format_version": PROTOCOL_VERSION,
            "lang": self.lang,
            "hypotheses": list(hypotheses),
            "examples": [
                {"source": e.source, "references": list(e.references), "extras": dict(e.extras)}
                for e in examples
            ],
        }
        try:
            scores = self._process.ask(json.dumps(request, default=_as_json), _parse)
        except DorbError as error:
            raise DorbError(f"reward {self.name}: {error}") from error
        return checked_scores(self.name, scores, hypotheses)


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _parse(reply: str) -> Any:
    try:
        return json.loads(reply, parse_int=float)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"it printed {reply[:200]!r}, which is not JSON; print anything else to stderr"
        ) from error
