"""The stage runner as a program, which the recipes call through `common.sh`."""

import sys
from pathlib import Path

from dorb_fairseq.errors import DorbError
from dorb_fairseq.stages import StageError, Stages


def main(work: str, started: str, action: str, name: str, *rest: str) -> None:
    """`run NAME OUTDATED COMMAND...`, or `save NAME` with the content on stdin."""
    stages = Stages(Path(work), started=started)
    if action == "save":
        stages.save(name, sys.stdin.buffer.read())
        return
    outdates, *command = rest
    result = stages.run(
        name,
        command,
        resumes=command[0] == "fairseq-train",
        outdates=outdates.split(),
        on_start=lambda: print(f"{name}: ", end="", file=sys.stderr, flush=True),
    )
    ending = f"{name}: already done" if result.was_skipped else f"{result.seconds:.0f} s"
    print(ending, file=sys.stderr)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except StageError as error:
        last_lines = error.log.read_text("utf-8", "replace").splitlines()[-5:]
        sys.exit("failed: " + "\n".join(last_lines))
    except (DorbError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
