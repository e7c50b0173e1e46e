"""What goes with the model that is handed back, and what does not."""

import io
from pathlib import Path

import torch
from tabulate import tabulate

from dorb_fairseq.evaluation.formatting import escape_markdown
from dorb_fairseq.outcome import Outcome


def card(outcome: Outcome) -> str:
    """Markdown. A card gets published, so a local model goes by its folder's name alone."""
    base = Path(outcome.base_model)
    facts = {
        "Base model": base.name if base.is_absolute() else outcome.base_model,
        "Raised": ", ".join(name for name, x in outcome.metrics.items() if x.is_goal),
        "Kept": ", ".join(name for name, x in outcome.metrics.items() if x.floor),
    }
    headings, *rows = ([escape_markdown(cell) for cell in row] for row in outcome.table)
    parts = [
        "\n".join(f"- {name}: {escape_markdown(text)}" for name, text in facts.items() if text),
        escape_markdown(outcome.headline),
        tabulate(rows, headings, "pipe", disable_numparse=True),
        *map(escape_markdown, outcome.findings),
    ]
    return "\n\n".join(parts) + "\n"


def without_training_state(checkpoint: Path) -> bytes:
    """The optimizer's state and the weights' average make up most of a run's own file."""
    state = torch.load(checkpoint, map_location="cpu")
    state.pop("last_optimizer_state", None)
    for key in ("dorb", "origin", "unaveraged"):
        state["extra_state"].pop(key, None)
    torch.save(state, content := io.BytesIO())
    return content.getvalue()
