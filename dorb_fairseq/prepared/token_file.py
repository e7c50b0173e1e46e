"""Writes fairseq's memory-mapped .bin and .idx files.

fairseq's own writer needs torch, and holds the whole index in Python lists.
"""

import io
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

# The magic bytes, the version, the code of the tokens' type, and the number of sequences.
_HEADER = struct.Struct("<9sQBQ")
_SIZE = struct.Struct("<i")
_CHUNK_BYTES = 1 << 16


@contextmanager
def token_writer(prefix: Path, vocab_size: int) -> Iterator[Callable[[Sequence[int]], None]]:
    """Gives a function that appends one sequence to `PREFIX.bin` and `PREFIX.idx`."""
    dtype, dtype_code = (np.dtype("<u2"), 8) if vocab_size <= 1 << 16 else (np.dtype("<i4"), 4)
    with Path(f"{prefix}.bin").open("wb") as tokens, Path(f"{prefix}.idx").open("w+b") as index:

        def append(ids: Sequence[int]) -> None:
            tokens.write(struct.pack(f"<{len(ids)}{dtype.char}", *ids))
            index.write(_SIZE.pack(len(ids)))

        index.seek(_HEADER.size)
        yield append

        # The sizes are followed by each sequence's byte position in the .bin file.
        end_of_sizes, position = index.tell(), 0
        for start in range(_HEADER.size, end_of_sizes, _CHUNK_BYTES):
            index.seek(start)
            chunk = index.read(min(_CHUNK_BYTES, end_of_sizes - start))
            lengths = np.frombuffer(chunk, "<i4").astype("<i8") * dtype.itemsize
            index.seek(0, io.SEEK_END)
            index.write((position + lengths.cumsum() - lengths).tobytes())
            position += int(lengths.sum())
        count = (end_of_sizes - _HEADER.size) // _SIZE.size
        index.seek(0)
        index.write(_HEADER.pack(b"MMIDIDX\0\0", 1, dtype_code, count))
