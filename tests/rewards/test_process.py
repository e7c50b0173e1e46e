import os
import select
import sys

import pytest

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards.process import LineProcess

ECHO = """
import os, sys
for line in sys.stdin:
    if line == "die\\n":
        sys.exit("out of\\nmemory")
    print("chatter" * 20000, file=sys.stderr)
    print(os.getpid() if line == "pid\\n" else line.strip(), flush=True)
"""


@pytest.fixture
def echo():
    return LineProcess("Echo", [sys.executable, "-X", "utf8", "-c", ECHO])


def test_one_process_answers_every_request(echo):
    pid = echo.ask("pid", int)
    assert echo.ask("Zürich 塔", str) == "Zürich 塔"
    assert echo.ask("pid", int) == pid


def test_a_death_shows_what_the_program_said(echo):
    with pytest.raises(DorbError, match=r"Echo failed .*it said: out of memory"):
        echo.ask("die", str)


def test_a_senseless_reply_ends_the_process(echo):
    pid = echo.ask("pid", int)
    with pytest.raises(DorbError, match=r"Echo failed .*'seven'"):
        echo.ask("seven", int)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    assert echo.ask("7", int) == 7


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(DorbError, match=r"Echo did not start: .*absent"):
        LineProcess("Echo", [str(tmp_path / "absent")]).ask("a", str)


def test_a_program_that_reads_nothing_cannot_block_a_large_request():
    deaf = LineProcess("Deaf", [sys.executable, "-c", "import time; time.sleep(60)"], timeout=0.2)
    with pytest.raises(DorbError, match=r"Deaf failed \(no reply within the timeout of 0.2 s"):
        deaf.ask("a" * 2**20, str)


def test_a_program_may_reply_while_it_still_reads():
    assert LineProcess("Cat", ["cat"]).ask("a" * 2**20, len) == 2**20


def test_a_wrapper_takes_its_children_with_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    script = f"exec 3>{pipe}; sleep 600 & read request; echo no; wait"
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as held_open:
        with pytest.raises(DorbError, match="Wrapper failed"):
            LineProcess("Wrapper", ["sh", "-c", script]).ask("a", int)
        assert select.select([held_open], [], [], 60)[0]  # at its end, once no child holds it
