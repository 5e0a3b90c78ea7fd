"""A worker's main loop. Calls run on its main thread, one at a time."""

import contextlib
import functools
import importlib.machinery
import io
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tender import _functions, _modules, _native, _pickling

Function = Callable[..., Any]


class _Worker:
    def __init__(self) -> None:
        self._native = _native.Worker()
        # The loaded copy of each function, after its number.
        self._functions: dict[int, tuple[int, Function]] = {}

    def set_up(self) -> None:
        copies = Path.cwd() / ".modules"
        finder = _modules.Finder(self._ask_for_module, copies)
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), finder)
        directory, own_path, initializer, initargs = _pickling.load(self._native.code())
        # A process that a call starts cannot ask the caller.
        sys.path += [str(copies), *own_path]
        if directory is not None:
            os.chdir(directory)
        if initializer is not None:
            _initialize(initializer, initargs)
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
        if id in self._functions and self._functions[id][0] == copy:
            return self._functions[id][1]
        function: Function = _pickling.load(self._native.code())
        if copy is not None:
            self._functions[id] = copy, function
        return function

    def _ask_for_module(self, name: str) -> _modules.Module | None:
        answer = self._native.ask(_pickling.dump(name))
        module: _modules.Module | None = None if answer is None else _pickling.load(answer)
        return module


def _initialize(initializer: Function, initargs: tuple[Any, ...]) -> None:
    """Calls the initializer, and keeps for later calls those of the script's globals that it may have changed."""
    namespace = _script_globals(initializer)
    before = namespace.copy()
    initializer(*initargs)
    for name, value in namespace.items():
        is_rebound = name not in before or value is not before[name]
        if is_rebound or not (isinstance(value, (type, types.FunctionType)) or _functions.is_constant(value)):
            _pickling.script_globals[name] = value


def _script_globals(function: Any) -> dict[str, Any]:
    """The globals of a callable, if it is from the caller's script."""
    if isinstance(function, functools.partial):
        return _script_globals(function.func)
    plain = function if isinstance(function, (types.FunctionType, types.MethodType)) else type(function).__call__
    namespace: dict[str, Any] = getattr(plain, "__globals__", {})
    return namespace if namespace.get("__name__") == "__main__" else {}


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    worker = _Worker()
    worker.set_up()
    while worker.run_next():
        pass
