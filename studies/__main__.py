"""Runs one study, and stores its scores in studies/results/."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dorb_fairseq.errors import DorbError
from studies import stored, tables
from studies.catalog import STUDIES
from studies.conduct import conduct
from studies.design import START, PaperStudy
from studies.timed import conduct_timed
from studies.workbench import Workbench


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m studies", description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("work", type=Path, help="the work folder of the study's recipe")
    parser.add_argument("--jobs", type=int, default=2, help="runs at once, on a thread each")
    parser.add_argument("--methods", metavar="A,B", help="only these methods of a timed study")
    ending = parser.add_mutually_exclusive_group()
    ending.add_argument("--no-test", action="store_true", help="end a timed study on validation")
    ending.add_argument(
        "--against-start", action="store_true", help="test against the start, and train no control"
    )
    args = parser.parse_args(arguments)
    study, pool = STUDIES[args.study], ThreadPoolExecutor(max(args.jobs, 1))
    try:
        if isinstance(study, PaperStudy):
            if args.methods is not None or args.no_test or args.against_start:
                parser.error(f"{study.name} runs whole: only a timed study runs in pieces")
            stored.save(study.name, conduct(study, Workbench(args.work, study.name), pool))
        else:
            names = None if args.methods is None else args.methods.split(",")
            bench = Workbench(args.work, study.extends or study.name, keeps_best=True)
            baseline = START if args.against_start else study.baseline
            conduct_timed(study, bench, pool, names, None if args.no_test else baseline)
    except DorbError as error:
        sys.exit(str(error))
    finally:
        pool.shutdown(cancel_futures=True)
    print(tables.draw("search" if args.no_test else "scores", study.name))


if __name__ == "__main__":
    main()
