"""Telling that a function has not changed since it was last pickled.

A call must see its function's closure and globals as they were at its submission. To pickle them each time takes three
times as long as all else that a call needs, so that is skipped where they are the very same constants as before.
"""

import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import cloudpickle

T = TypeVar("T")

_CONSTANTS = frozenset({type(None), bool, int, float, complex, str, bytes})
# To look through more than this is no quicker than to pickle it.
_MAX_PARTS = 200


class Memo(Generic[T]):
    """Remembers what `prepare` has made of the last function, while that is certain to be the same."""

    def __init__(self, prepare: Callable[[object], T]) -> None:
        self._prepare = prepare
        self._last: tuple[list[object], T] | None = None

    def __call__(self, function: object) -> T:
        parts: list[object] = []
        if cloudpickle.list_registry_pickle_by_value() or not _list_parts(function, parts):
            return self._prepare(function)
        last = self._last
        if last is None or len(last[0]) != len(parts) or not all(map(operator.is_, last[0], parts)):
            last = self._last = parts, self._prepare(function)
        return last[1]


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
        is_constant = all(_list_parts(each, parts) for each in contents)
    except (ValueError, RecursionError):
        # A cell of the closure is still empty, or the caller's stack is nearly full.
        return False
    # The mark keeps `(1, 2), ()` apart from `(1,), (2,)`.
    parts.append(kind)
    return is_constant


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
