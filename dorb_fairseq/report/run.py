"""A training run, as the report sees it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec import ValidationError, convert

from dorb_fairseq import records
from dorb_fairseq.errors import DorbError
from dorb_fairseq.report.series import Series


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    rounds: list[records.RoundRecord]
    progress: records.Progress = field(default_factory=records.Progress)

    @property
    def updates(self) -> int:
        return max(self.progress.update, self.rounds[-1].update if self.rounds else 0)

    @property
    def schedule(self) -> str | None:
        return self.progress.settings.get("reward_schedule")

    @property
    def switches_every_update(self) -> bool:
        """If so, a round's `arm` tells only of its last update."""
        return self.schedule in ("alternate", "random")

    @cached_property
    def probabilities(self) -> dict[str, Series]:
        return self._by_name([r.probabilities for r in self.rounds], {})

    @cached_property
    def probabilities_move(self) -> bool:
        return any(r.probabilities != self.rounds[0].probabilities for r in self.rounds)

    @cached_property
    def scores(self) -> dict[str, Series]:
        starts = self.rounds[0].start_scores if self.rounds else {}
        return self._by_name([r.scores for r in self.rounds], starts)

    @cached_property
    def length(self) -> Series:
        start = self.rounds[0].start_length if self.rounds else None
        return Series(((r.update, r.length) for r in self.rounds), start)

    @cached_property
    def children(self) -> dict[str, dict[str, Series]]:
        """Each child bandit's probabilities under HM-Bandit. Empty under other schedules."""
        try:
            active = convert([r.child for r in self.rounds], list[str])
            rows = convert(
                [r.children or {r.child: r.probabilities} for r in self.rounds],
                list[dict[str, dict[str, float]]],
            )
        except ValidationError:
            return {}
        names = dict.fromkeys([*(name for row in rows for name in row), *active])
        return {name: self._by_name([row.get(name, {}) for row in rows], {}) for name in names}

    def _by_name(self, rows: list[dict[str, float]], starts: dict[str, float]) -> dict[str, Series]:
        updates = [r.update for r in self.rounds]
        found = {
            name: Series(
                zip(updates, (row.get(name) for row in rows), strict=True), starts.get(name)
            )
            for name in dict.fromkeys(name for row in rows for name in row)
        }
        return {name: series for name, series in found.items() if series}


def load_runs(folders: Sequence[Path]) -> list[Run]:
    """Names each run by its folder or, if two share that name, by more of its path."""
    for folder in folders:
        if not folder.is_dir():
            raise DorbError(f"there is no folder {folder}: name the --save-dir of a run")
        if not (folder / records.LOG_FILE).exists():
            raise DorbError(f"{folder} has no {records.LOG_FILE}: name the --save-dir of an RL run")
    # Not `resolve`: a link keeps the name that the user gave it.
    by_path = {Path(os.path.abspath(folder)): folder for folder in folders}  # noqa: PTH100
    shared = os.path.commonpath([path.parent for path in by_path])
    names_differ = len({path.name for path in by_path}) == len(by_path)
    return [
        Run(
            os.fsencode(path.name if names_differ else path.relative_to(shared)).decode(
                errors="replace"
            ),
            records.read_rounds(folder / records.LOG_FILE),
            records.read_progress(folder / records.PROGRESS_FILE),
        )
        for path, folder in by_path.items()
    ]
