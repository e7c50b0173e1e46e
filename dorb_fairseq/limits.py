"""The largest input that we take. docs/faults.md lists these too."""

from collections.abc import Sequence

from dorb_fairseq.example import Example

MAX_LINE_LENGTH = 1_000_000  # characters, of a source too
MAX_SCORED_LENGTH = 20_000  # characters of an output or reference: aligning two takes their product
MAX_REFERENCES = 1_000
USUAL_LENGTH = 1024  # tokens of a text by default, as fairseq's --max-source-positions
MAX_COLUMNS = 1_000
MAX_XML_DEPTH = 256  # libxml2's own limit, which it enforces while parsing


def example_excess(example: Example) -> str | None:
    """The limit that an example exceeds, worded to follow "input 3"."""
    if len(example.references) > MAX_REFERENCES:
        return f"has {len(example.references):,} references, over the limit of {MAX_REFERENCES:,}"
    source = _too_long("a source", [example.source or ""], MAX_LINE_LENGTH)
    return source or _too_long("a reference", example.references, MAX_SCORED_LENGTH)


def outputs_excess(outputs: Sequence[str]) -> str | None:
    """The same for outputs, worded to follow "the batch"."""
    return _too_long("an output", outputs, MAX_SCORED_LENGTH)


def _too_long(kind: str, texts: Sequence[str], limit: int) -> str | None:
    longest = max(map(len, texts), default=0)
    if longest > limit:
        return f"has {kind} of {longest:,} characters, over the limit of {limit:,}"
    return None
