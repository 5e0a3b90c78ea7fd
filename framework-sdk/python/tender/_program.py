"""Running the `tender` program that was installed with this package."""

import contextlib
import json
import os
import shutil
import subprocess
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tender._native import TenderError


def find() -> str:
    """The program's path. Every way of installing puts it in a `bin` beside one of the package's nearest parents."""
    beside = [str(parent / "bin") for parent in Path(__file__).parents[1:5]]
    path = shutil.which("tender", path=os.pathsep.join([*beside, *os.get_exec_path()]))
    if path is None:
        raise TenderError("cannot find the program `tender`; install tender-cluster again")
    return path


def flags(options: Mapping[str, object]) -> Iterator[str]:
    """Turns keyword arguments into flags. A list or a dictionary repeats its flag, and None or False leaves it out."""
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, Mapping):
            yield from (f"{flag}={key}={item}" for key, item in value.items())
        elif isinstance(value, (list, tuple)):
            yield from (f"{flag}={item}" for item in value)
        elif value is not None and value is not False:
            yield f"{flag}={value}"


def failure(stderr: bytes) -> TenderError:
    """The error that the program has printed."""
    message = stderr.decode(errors="replace").strip().removeprefix("error: ")
    return TenderError(message or "the `tender` program has failed without a message")


class Helper:
    """A command of `tender` that serves this process in lines of JSON, until its standard input is closed.

    So it ends when this process does, in whatever way.
    """

    def __init__(self, command: str, access_file: Path | None) -> None:
        # In a session of its own, it outlives a Ctrl-C that this process handles.
        self._process = subprocess.Popen(
            [find(), *flags({"access": access_file}), command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout
        _inputs.add(self._input)

    def write(self, line: str) -> None:
        self._input.write(line.encode() + b"\n")
        self._input.flush()

    def read(self) -> dict[str, Any]:
        """The next line. An error in its place, or the end, is raised."""
        line = self._output.readline()
        ended = {"type": "closed", "why": "the `tender` program has ended"}
        message: dict[str, Any] = json.loads(line) if line else ended
        if message.get("type") == "closed":
            raise TenderError(message["why"].replace("--access FILE", "`cluster`"))
        return message

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._input.close()
        self._process.wait()


_inputs: weakref.WeakSet[Any] = weakref.WeakSet()


def _let_go_of_helpers() -> None:
    """A forked child that kept their input open would keep them running after its parent's end."""
    with open(os.devnull, "wb") as nothing:
        for pipe in _inputs:
            if not pipe.closed:
                os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)


os.register_at_fork(after_in_child=_let_go_of_helpers)
