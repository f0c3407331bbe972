"""Every state that a folder passes through during a write, which is all that a kill can leave."""

import builtins
import io
import os
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from eigenstream.io import atomic

_STEPS = [(os, name) for name in ("rename", "replace", "unlink", "mkdir", "rmdir", "fsync")]
_STEPS += [(io, "open"), (builtins, "open"), (atomic, "_exchanged")]


class Snapshots:
    """The files under a folder, by their paths in it, at each moment that differs for a reader."""

    def __init__(self, folder):
        self._folder, self._seen, self.states = Path(folder).absolute(), None, []
        self._flushed = {path.stat().st_ino for path in self._folder.rglob("*")}
        self.unflushed = set()
        """Files that were in their places before they were on the disk."""
        self.last_flushed = None

    def note(self):
        state, inodes = {}, {}
        for folder, _, names in os.walk(self._folder):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    key = str(path.relative_to(self._folder))
                    inodes[key], state[key] = path.stat().st_ino, path.read_bytes()
        seen = {key: data for key, data in state.items() if ".partial" not in key and data != b""}
        self.unflushed |= {key for key in seen if inodes[key] not in self._flushed}
        if seen != self._seen:
            self._seen = seen
            self.states.append(state)

    def flushing(self, descriptor):
        self.last_flushed = os.fstat(descriptor).st_ino
        self._flushed.add(self.last_flushed)


@contextmanager
def snapshots_of(folder):
    """Yield the `Snapshots` of a folder, noted after each step that the block takes on any file."""
    snapshots, lock, noting = Snapshots(folder), threading.RLock(), []

    def watched(name, step):
        def run(*arguments, **named):
            # Any thread may open a file and so take a snapshot, which a rename would tear.
            with lock:
                result = step(*arguments, **named)
                if not noting:
                    noting.append(name)
                    if name == "fsync":
                        snapshots.flushing(*arguments)
                    snapshots.note()
                    noting.clear()
            return result

        return run

    snapshots.note()
    with pytest.MonkeyPatch.context() as patch:
        for module, name in _STEPS:
            patch.setattr(module, name, watched(name, getattr(module, name)))
        yield snapshots
    snapshots.note()


def restored(states):
    """Yield a new folder for each state."""
    for i, state in enumerate(states):
        for key, data in state.items():
            (path := Path(f"moment{i}", key)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        yield Path(f"moment{i}")
