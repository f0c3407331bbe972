"""Measuring memory in a fresh process."""

import subprocess
import sys
import textwrap

import pytest

_PROGRAM = """
import re, warnings
from pathlib import Path
import numpy as np
import eigenstream as es

def status(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

warnings.simplefilter("ignore")
{warm_up}
Path("/proc/self/clear_refs").write_text("5")
before = status("VmRSS")
{work}
print(status("VmHWM") - before)
"""


def peak_above(warm_up, work):
    """Return how far `work` takes a process's memory above where `warm_up` left it, in bytes.

    Both are Python source, run in the current folder with `np` and `es` imported.
    """
    if sys.platform != "linux":
        pytest.skip("peak memory is read from /proc")
    program = _PROGRAM.format(warm_up=textwrap.dedent(warm_up), work=textwrap.dedent(work))
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1])
