"""Runs one study, and stores its scores in studies/results/."""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import write_whole
from studies.catalog import STUDIES
from studies.conduct import Record, conduct
from studies.tables import RESULTS, scores
from studies.workbench import Workbench

FORMAT_VERSION = 1


def as_text(record: Record) -> str:
    """Rounded, and with a line for each row and for each metric."""
    record = json.loads(json.dumps(record), parse_float=lambda x: float(f"{float(x):.7g}"))

    def lay_out(value: object, levels: int) -> str:
        if not (levels and isinstance(value, dict)):
            return json.dumps(value)
        items = (f"{json.dumps(key)}: {lay_out(item, levels - 1)}" for key, item in value.items())
        return "{\n" + ",\n".join(items) + "\n}"

    return lay_out({"format_version": FORMAT_VERSION, **record}, levels=3) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies", description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("work", type=Path, help="the work folder of the study's recipe")
    parser.add_argument("--jobs", type=int, default=2, help="runs at once, on a thread each")
    args = parser.parse_args()
    study, pool = STUDIES[args.study], ThreadPoolExecutor(max(args.jobs, 1))
    try:
        record = conduct(study, Workbench(args.work, study.name), pool)
        write_whole(RESULTS / f"{study.name}.json", as_text(record).encode())
    except DorbError as error:
        sys.exit(str(error))
    finally:
        pool.shutdown(cancel_futures=True)
    print(scores(study, record))


if __name__ == "__main__":
    main()
