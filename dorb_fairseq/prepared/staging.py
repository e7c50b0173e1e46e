"""Makes an output folder appear whole or not at all."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dorb_fairseq.errors import DorbError


@contextmanager
def staged_folder(
    out: Path,
    check_existing: Callable[[Path], None],
    replace: Callable[[Path, Path], object] = Path.rename,
) -> Iterator[Path]:
    """Gives a hidden folder beside `out` to fill, which becomes `out` if no error occurs.

    If `out` holds anything, `check_existing` must raise unless `replace(new, out)` may be called.
    """

    def is_taken() -> bool:
        if out == Path.cwd():
            raise DorbError(f"--out {out} is the current folder: name a new one")
        taken = out.exists() and not (out.is_dir() and not any(out.iterdir()))
        if taken:
            check_existing(out)
        return taken

    out = out.resolve()
    is_taken()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.partial-", dir=out.parent) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        yield new
        if is_taken():  # it may have been filled in the meantime
            replace(new, out)
        else:
            new.rename(out)


def require_new(out: Path) -> None:
    raise DorbError(f"{out} exists and is not empty: name a new folder")
