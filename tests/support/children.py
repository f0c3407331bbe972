"""What the tests of kills and full disks run in other processes."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

import eigenstream as es
from eigenstream.cli import steps  # noqa: F401
from eigenstream.engine.write import write
from eigenstream.fitting.saving import Saved
from eigenstream.formats.zarr import writer as zarr_writer  # noqa: F401
from tests.support.commands import command


def run(folder, function, arguments):
    os.chdir(folder)
    function(*arguments)


def said():
    return Path(".said").read_text()


def wait_for(name):
    deadline = time.monotonic() + 120
    while not Path(name).exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def limit_files_to(size, fatal=False):
    """Have the kernel refuse, as on a full disk, a write past `size`, or kill the process there."""
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if fatal else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def write_until_killed(values, path):
    def blocks():
        yield from np.array_split(values, 4)
        os.kill(os.getpid(), signal.SIGKILL)

    write(blocks(), path, overwrite=True)


def write_without_room(values, path):
    limit_files_to(200_000)
    for result in (values, iter(np.array_split(values, 40))):
        try:
            write(result, path, overwrite=True)
        except es.InputError as error:
            Path(".said").write_text(str(error))
        else:
            sys.exit(2)


def write_while_watching(values, path):
    """Note whether the result is there before each call that touches the file system."""
    there = set()
    sys.addaudithook(lambda event, _: event.startswith("os.") and there.add(Path(path).exists()))
    write(values, path, overwrite=True)
    Path(".said").write_text(str(there))


def command_without_room(arguments, size, fatal):
    limit_files_to(size, fatal)
    outcome = command(*arguments)
    Path(".said").write_text(outcome.err)
    sys.exit(outcome.status)


def command_that_pauses(arguments):
    save = Saved.save

    def late(*given, **options):
        Path(".paused").touch()
        wait_for(".go")
        save(*given, **options)

    Saved.save = late
    sys.exit(command(*arguments).status)


def add_until_killed(values, path, like):
    def blocks():
        yield values[: len(values) // 2]
        os.kill(os.getpid(), signal.SIGKILL)

    write(blocks(), path, like=like, overwrite=True)
