"""Ending what is still open when the interpreter exits, or when its cluster is closed."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

# Ends something, and waits for that. Its argument says whether to cut the work short.
End = Callable[[bool], None]

# What is open, in the order in which it was made, and the access file of the cluster that each runs on.
_open: dict[End, Path | None] = {}


def add(end: End, access_file: Path | None = None) -> None:
    _open[end] = access_file


def remove(end: End) -> None:
    _open.pop(end, None)


def end_all_on(access_file: Path) -> None:
    """Cuts short whatever runs on a cluster that is about to go."""
    for end, its_file in _open.copy().items():
        if its_file == access_file:
            end(True)


def is_interruption(error: BaseException | None) -> bool:
    """Whether an exception stands for Ctrl-C. asyncio turns that into a cancellation, and scripts into an exit."""
    cancellation = getattr(sys.modules.get("asyncio"), "CancelledError", KeyboardInterrupt)
    if isinstance(error, SystemExit):
        error = error.__context__
    return isinstance(error, (KeyboardInterrupt, cancellation))


def exit_status(error: BaseException | None) -> int | None:
    """The status of work that this exception has ended, if any has; None if it was interrupted."""
    if is_interruption(error):
        return None
    return int(error is not None and not (isinstance(error, SystemExit) and not error.code))


def uncaught() -> BaseException | None:
    """The exception that is ending this program, if one is. At a prompt, the last one has ended nothing."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


@atexit.register
def _end_all() -> None:
    is_interrupted = is_interruption(getattr(sys, "last_value", None))

    def end_one(end: End) -> None:
        nonlocal is_interrupted
        try:
            end(is_interrupted)
        except KeyboardInterrupt:
            is_interrupted = True

    # The stack runs the newest first, so executors end before their clusters, and it goes on after an error.
    with contextlib.ExitStack() as stack:
        for end in _open.copy():
            stack.callback(end_one, end)


# A forked child has none of the threads, and must leave its parent's work alone.
os.register_at_fork(after_in_child=_open.clear)
