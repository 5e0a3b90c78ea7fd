"""Telling whether a value, such as a function with all that it refers to, could change in place."""

import functools
import sys
import types
from collections.abc import Iterable
from typing import Any

_CONSTANTS = frozenset({type(None), bool, int, float, complex, str, bytes})
# To look through more than this is no quicker than to pickle it.
_MAX_PARTS = 200


def is_constant(value: object) -> bool:
    """Whether nothing in a value can change in place."""
    return list_parts(value, [])


def list_parts(value: Any, parts: list[object]) -> bool:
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
        is_fixed = all(list_parts(each, parts) for each in contents)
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
