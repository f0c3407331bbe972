"""Running the command line in this process."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from unittest import mock

from eigenstream.cli.app import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def command(*arguments):
    """Run `eigenstream` with these arguments, and return its status and what it printed."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["eigenstream", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
            status = 0
        except SystemExit as stop:
            status = stop.code or 0
    return Outcome(status, out.getvalue(), err.getvalue())


def facts(*arguments):
    """Run a command that must succeed, with --json, and return the object that it printed."""
    outcome = command(*arguments, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def refusal(*arguments):
    """Run a command that must fail cleanly, and return its message."""
    outcome = command(*arguments)
    assert outcome.status != 0
    assert not outcome.out
    assert "Traceback" not in outcome.err
    return outcome.err
