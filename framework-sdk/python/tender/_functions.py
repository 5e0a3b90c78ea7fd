"""Preparing functions for workers.

A call must see its function's closure and globals as they were at its submission. To pickle them each time takes three
times as long as all else that a call needs, so that is skipped where they are the very same constants as before.
"""

import functools
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cloudpickle

from tender import _native, _pickling

_CONSTANTS = frozenset({type(None), bool, int, float, complex, str, bytes})
# To look through more than this is no quicker than to pickle it.
_MAX_PARTS = 200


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
        is_fixed = not cloudpickle.list_registry_pickle_by_value() and _list_parts(function, parts)
        last = self._last
        if is_fixed and last and len(last[0]) == len(parts) and all(map(operator.is_, last[0], parts)):
            return last[1]
        code = self._intern(b"".join(_pickling.dump(function)))
        if is_fixed:
            self._last = parts, code
        return code


def is_constant(value: object) -> bool:
    """Whether nothing in a value can change in place."""
    return _list_parts(value, [])


def _list_parts(value: Any, parts: list[object]) -> bool:
    """Adds all that the pickle of a value is made from. It gives up at anything that could change in place."""
    kind = type(value)
    if len(parts) > _MAX_PARTS:
        return False
    if kind in _CONSTANTS or _is_importable(value):
        parts.append(value)
        return True
    if kind is tuple:
        contents: Iterable[object] = value
    elif kind is types.FunctionType and not value.__dict__:
        contents = _contents(value)
        parts.append(value.__code__)
    else:
        return False
    try:
        is_fixed = all(_list_parts(each, parts) for each in contents)
    except (ValueError, RecursionError):
        # A cell of the closure is still empty, or the caller's stack is nearly full.
        return False
    # The mark keeps `(1, 2), ()` apart from `(1,), (2,)`.
    parts.append(kind)
    return is_fixed


def _contents(function: types.FunctionType) -> Iterable[object]:
    yield function.__name__
    yield function.__defaults__
    yield from (function.__kwdefaults__ or {}).items()
    for cell in function.__closure__ or ():
        yield cell.cell_contents
    for name in _names(function.__code__):
        if name in function.__globals__:
            yield name
            yield function.__globals__[name]


@functools.lru_cache
def _names(code: types.CodeType) -> tuple[str, ...]:
    """The names that may be globals, in this code and in the code within it."""
    inner = (name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names(each))
    return (*code.co_names, *inner)


def _is_importable(value: Any) -> bool:
    """Whether it is pickled by its name alone."""
    if type(value) is types.ModuleType:
        return sys.modules.get(value.__name__) is value and value.__name__ != "__main__"
    if type(value) not in (types.FunctionType, types.BuiltinFunctionType, type) or value.__module__ == "__main__":
        return False
    return getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value
