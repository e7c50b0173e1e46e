"""Writes docs/flags.md from the config classes. A test keeps the two alike."""

from argparse import SUPPRESS
from collections import defaultdict
from dataclasses import MISSING, Field, fields
from enum import EnumMeta
from pathlib import Path
from typing import Any

from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
from fairseq.models import MODEL_DATACLASS_REGISTRY
from fairseq.tasks import TASK_DATACLASS_REGISTRY

import dorb_fairseq
from dorb_fairseq.flags import flag_name
from dorb_fairseq.tasks.config import ScorerConfig

PAGE = Path(__file__).parents[1] / "docs/flags.md"
OPENING = """# Flags

Every flag that the plugin adds to fairseq's programs. `scripts/write_flags.py` writes this page
from the config classes. For the `dorb` command, see `dorb COMMAND --help`.
"""


def ours(registry: dict[str, Any]) -> dict[str, type]:
    return {name: x for name, x in registry.items() if x.__module__.startswith("dorb_fairseq")}


def own_fields(config: type) -> dict[str, Field[Any]]:
    """Without fairseq's, and without those that only repeat another flag."""
    inherited = next(base for base in config.__mro__ if base.__module__.startswith("fairseq"))
    theirs = {entry.name for entry in fields(inherited)}
    listed = [x for x in fields(config) if x.metadata.get("help", SUPPRESS) != SUPPRESS]
    return {x.name: x for x in listed if x.name not in theirs}


def shown(value: Any) -> str:
    return "" if value in (None, MISSING, "") else f"`{value}`"


def section(title: str, configs: dict[str, type]) -> str:
    """A row for each flag, with its default under each config that has it."""
    known = {name: own_fields(config) for name, config in configs.items()}
    rows = [f"## {title}\n", "| Flag | Default | Meaning |", "|---|---|---|"]
    for flag in dict.fromkeys(flag for own in known.values() for flag in own):
        entries = {name: own[flag] for name, own in known.items() if flag in own}
        first, defaults = next(iter(entries.values())), [x.default for x in entries.values()]
        usual = max(defaults, key=defaults.count)
        others = [
            f"{name}: {shown(x.default)}" for name, x in entries.items() if x.default != usual
        ]
        meaning = first.metadata["help"]
        if isinstance(first.type, EnumMeta):
            meaning += f" ({', '.join(first.type.__members__)})"
        if len(entries) < len(known):
            meaning += f"; only for {', '.join(entries)}"
        default = "; ".join(filter(None, [shown(usual), *others]))
        rows.append(f"| `{flag_name(flag)}` | {default} | {meaning} |")
    return "\n".join(rows) + "\n"


def page() -> str:
    dorb_fairseq.register()
    models: dict[type, list[str]] = defaultdict(list)
    for name, config in sorted(ours(MODEL_DATACLASS_REGISTRY).items()):
        models[config].append(f"`--arch {name}`")
    sections = [
        section("Criteria", ours(CRITERION_DATACLASS_REGISTRY)),
        section("Tasks", dict(sorted(ours(TASK_DATACLASS_REGISTRY).items()))),
        *(section(", ".join(titles), {"": config}) for config, titles in models.items()),
        section("`--scoring dorb_NAME`", {"scoring": ScorerConfig}),
    ]
    return "\n".join([OPENING, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
