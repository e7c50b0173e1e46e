import platform
import subprocess
import sys

import pytest

# In a process of its own, since the setting is a process's.
PROGRAM = """
import mmap, torch
from dorb_fairseq.allocator import reusing_memory

def megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE >> 20

before = megabytes()
for device in ("cpu", "cuda"):
    with reusing_memory(torch.device(device)):
        torch.ones(2**26)  # 256 MB
        print(megabytes() - before)
    print(megabytes() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has the setting")
def test_freed_memory_is_kept_for_a_model_on_the_cpu_and_given_back_at_the_end():
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert [int(size) > 128 for size in printed.split()] == [True, False, False, False]
