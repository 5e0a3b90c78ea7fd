"""A worker's main loop. Calls run on its main thread, one at a time."""

import contextlib
import importlib.machinery
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tender import _modules, _native, _pickling
from tender._definitions import Loaded, Script

Function = Callable[..., Any]


class _Copy(NamedTuple):
    """A function that has been loaded, with the classes that came with it."""

    number: int
    function: Function
    loaded: Loaded


class _Worker:
    def __init__(self) -> None:
        self._native = _native.Worker()
        self._script = Script()
        self._functions: dict[int, _Copy] = {}

    def set_up(self) -> None:
        copies = Path.cwd() / ".modules"
        finder = _modules.Finder(self._ask_for_module, copies)
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), finder)
        with self._script.recording() as loaded:
            directory, own_path, initializer, initargs = _pickling.load(self._native.code())
        # A process that a call starts cannot ask the caller.
        sys.path += [str(copies), *own_path]
        if directory is not None:
            os.chdir(directory)
        if initializer is not None:
            with self._script.keeping_changes(loaded):
                initializer(*initargs)
        self._native.ready()

    def run_next(self) -> bool:
        """Runs a call, unless the worker has been released. Nothing of it is kept afterwards."""
        job = self._native.next()
        if job is None:
            return False
        call, function_id, arguments, forgotten = job
        for old in forgotten:
            self._functions.pop(old, None)
        try:
            copy, args, kwargs = _pickling.load(arguments)
            function = self._function(function_id, copy)
            # A chunk of `map` has the arguments of several calls, and no keywords.
            result = [function(*each) for each in args] if kwargs is None else function(*args, **kwargs)
            del args, kwargs
            has_raised, value = False, _pickling.dump(result)
        except BaseException as error:  # noqa: BLE001
            has_raised, value = True, _pickling.dump_error(error)
        # The next call may kill the process.
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        self._native.finish(call, has_raised, value)
        return True

    def _function(self, id: int, copy: int | None) -> Function:
        kept = self._functions.get(id)
        if kept is not None and kept.number == copy:
            self._script.restore(kept.loaded)
            return kept.function
        with self._script.recording() as loaded:
            function: Function = _pickling.load(self._native.code())
        if copy is not None:
            self._functions[id] = _Copy(copy, function, loaded)
        return function

    def _ask_for_module(self, name: str) -> _modules.Module | None:
        answer = self._native.ask(_pickling.dump(name))
        module: _modules.Module | None = None if answer is None else _pickling.load(answer)
        return module


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    worker = _Worker()
    worker.set_up()
    while worker.run_next():
        pass
