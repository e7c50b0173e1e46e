"""Writes a generated table of notices, for readers of docs/guide.md who have none at hand."""

import csv
import io
import random
import sys
from pathlib import Path

from dorb_fairseq import DorbError
from dorb_fairseq.files import write_generated

PLACES = ["library", "museum", "swimming pool", "town hall", "market", "station", "theatre", "zoo"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
EVENTS = ["will be closed", "will open late", "will close early", "will have free entry"]
CAUSES = ["a leak in the roof", "a staff meeting", "a power cut", "a festival", "building work"]
DETAILS = [
    "Visitors who have already booked will get a message with further details.",
    "The managers have thanked everyone for their patience in recent weeks.",
    "Buses in the area are expected to run to their normal timetable.",
    "A similar change last year led to long queues at the main entrance.",
    "Questions can be sent to the front desk, which answers within two days.",
]


def main(path: str, count: int = 400) -> None:
    rng = random.Random(1)
    table = csv.writer(text := io.StringIO())
    table.writerow(["notice", "max_words"])
    for _ in range(count):
        place, event, day, cause = map(rng.choice, (PLACES, EVENTS, DAYS, CAUSES))
        news = f"The {place} {event} on {day}. The reason for this is {cause}."
        table.writerow([" ".join([news, *rng.sample(DETAILS, 2)]), rng.randint(10, 14)])
    write_generated({Path(path): text.getvalue().encode()}, "make_notices.py")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except DorbError as error:
        sys.exit(str(error))
