"""Preparing functions for workers.

A call must see its function's closure and globals as they were at its submission. To pickle them each time takes three
times as long as all else that a call needs, so that is skipped where they are the very same constants as before.
"""

import itertools
import operator
import types
import weakref
from collections.abc import Callable
from typing import NamedTuple

import cloudpickle

from tender import _native, _pickling
from tender._constants import list_parts


class Prepared(NamedTuple):
    """A function as a call names it."""

    code: _native.Function
    # Calls with the same number may share one loaded copy on a worker. With none, each call loads its own.
    copy: int | None


class Functions:
    """An executor's functions. `intern` hands a pickle to the native side, which keeps equal ones once."""

    def __init__(self, intern: Callable[[bytes], _native.Function]) -> None:
        self._intern = intern
        # The parts of the last function that had only constants, and its code.
        self._last: tuple[list[object], _native.Function] | None = None
        # The id of each function's latest code, and the number of that copy.
        self._copies: weakref.WeakKeyDictionary[object, tuple[int, int]] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()

    def prepare(self, function: object) -> Prepared:
        code = self._code(function)
        # As in a process pool, a function keeps its globals, and any other callable's state is each call's own.
        if not isinstance(function, types.FunctionType):
            return Prepared(code, None)
        copy = self._copies.get(function)
        if copy is None or copy[0] != code.id:
            copy = self._copies[function] = code.id, next(self._numbers)
        return Prepared(code, copy[1])

    def _code(self, function: object) -> _native.Function:
        parts: list[object] = []
        is_fixed = not cloudpickle.list_registry_pickle_by_value() and list_parts(function, parts)
        last = self._last
        if is_fixed and last and len(last[0]) == len(parts) and all(map(operator.is_, last[0], parts)):
            return last[1]
        code = self._intern(b"".join(_pickling.dump(function)))
        if is_fixed:
            self._last = parts, code
        return code
