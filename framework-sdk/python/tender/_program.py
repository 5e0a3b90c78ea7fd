"""Running the `tender` program that was installed with this package."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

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
    return TenderError(stderr.decode(errors="replace").strip().removeprefix("error: ") or "`tender` has failed")
