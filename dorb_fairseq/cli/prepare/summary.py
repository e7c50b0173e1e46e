"""What `dorb prepare` prints about a finished split."""

from collections import Counter
from collections.abc import Iterator

from dorb_fairseq.prepared.manifest import SplitCounts

_SHOWN_CHARACTERS = 20


def describe(counts: SplitCounts, max_length: int) -> Iterator[str]:
    reasons = ", ".join(f"{n:,} {reason}" for reason, n in counts.dropped_by_reason.items())
    yield (
        f"{counts.inputs:,} inputs and {counts.references:,} references kept, "
        f"{counts.dropped:,} dropped" + (f" ({reasons})" if reasons else "")
    )
    for side, cut in counts.cut.items():
        if cut["texts"]:
            yield (
                f"cut {cut['texts']:,} of its {side} at --max-length {max_length}, losing "
                f"{cut['tokens']:,} tokens ({cut['tokens'] / cut['of_tokens']:.1%} of all {side}')"
            )
    if lost := Counter(counts.lost_characters):
        shown = ", ".join(f"{c!r} {n:,}" for c, n in lost.most_common(_SHOWN_CHARACTERS))
        rest = len(lost) - _SHOWN_CHARACTERS
        more = f", and {rest:,} more in manifest.json" if rest > 0 else ""
        yield f"the tokenizer loses these characters, in so many inputs: {shown}{more}"
