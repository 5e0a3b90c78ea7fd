"""Classes and functions that travel by value, as a script's do, since a worker cannot import them.

cloudpickle gives each pickle its own copy of the script's globals, and has one class object in each process, which
every load overwrites. This module makes that safe: the caller's classes stay as they are, and a worker keeps what its
initializer has set.
"""

import contextlib
import enum
import os
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cloudpickle

from tender._constants import is_constant


class State(NamedTuple):
    """What fills in a class or a function, which is first made empty so that it can refer to itself."""

    set: Callable[[Any, Any], None]
    content: Any


Loaded = list[tuple[Any, State]]


def _reduce_code(code: types.CodeType) -> tuple[Any, ...]:
    make, args = cloudpickle.Pickler.dispatch_table[types.CodeType](code)
    return _make_code, (make, args, code.co_filename)


def _make_code(make: Any, args: tuple[Any, ...], filename: str) -> Any:
    return make(*args).replace(co_filename=filename)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    # cloudpickle leaves out the name of a function's file, without which a traceback says little.
    dispatch_table = cloudpickle.Pickler.dispatch_table.new_child({types.CodeType: _reduce_code})

    def reducer_override(self, obj: Any) -> Any:
        match super().reducer_override(obj):
            case (make, args, content, None, None, set_state):
                if isinstance(obj, type):
                    make, args = _make_class, (_key_of(obj), make, args)
                return make, args, (set_state, content), None, None, _set_state
            case reduced:
                return reduced


# The classes that have travelled, by the key that each has in every process, and those that are still empty.
_classes: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()
_keys: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_unfilled: weakref.WeakSet[type] = weakref.WeakSet()


def _key_of(cls: type) -> bytes:
    key = _keys.setdefault(cls, os.urandom(16))
    _classes[key] = cls
    return key


def _make_class(key: bytes, make: Any, args: tuple[Any, ...]) -> type:
    """To make a class again, only to throw it away, would run its bases' `__init_subclass__`."""
    cls = _classes.get(key)
    if cls is None:
        cls = _classes[key] = make(*args)
        _keys[cls] = key
        _unfilled.add(cls)
    return cls


def _set_state(obj: Any, how: tuple[Any, Any]) -> None:
    state = State(*how)
    if _script is not None:
        _script.fill(obj, state)
    elif not isinstance(obj, type) or obj in _unfilled:
        state.set(obj, state.content)
    if isinstance(obj, type):
        _unfilled.discard(obj)


class Script:
    """A worker's copy of what its caller has defined. Once there is one, every load in this process goes through it."""

    def __init__(self) -> None:
        global _script
        _script = self
        # What the initializer has left in the script's globals, and in its classes.
        self._globals: dict[str, Any] = {}
        self._attributes: dict[type, dict[str, Any]] = {}
        # The id of the state that each class was last given.
        self._states: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
        self._loaded: Loaded | None = None

    @contextlib.contextmanager
    def recording(self) -> Iterator[Loaded]:
        """Lists the classes and functions that are loaded meanwhile."""
        self._loaded = []
        try:
            yield self._loaded
        finally:
            self._loaded = None

    def fill(self, obj: Any, state: State) -> None:
        state.set(obj, state.content)
        if self._loaded is not None:
            self._loaded.append((obj, state))
        if isinstance(obj, type):
            self._states[obj] = id(state)
            for name, value in self._attributes.get(obj, {}).items():
                setattr(obj, name, value)
        elif _is_from_script(obj):
            obj.__globals__.update(self._globals)

    def restore(self, loaded: Loaded) -> None:
        """Makes classes be as they were loaded then, if a later load has changed them."""
        for obj, state in loaded:
            if isinstance(obj, type) and self._states[obj] != id(state):
                self.fill(obj, state)

    @contextlib.contextmanager
    def keeping_changes(self, loaded: Loaded) -> Iterator[None]:
        """Keeps for all later loads what may be changed meanwhile in these classes, and in these functions' globals."""
        classes = {obj: dict(vars(obj)) for obj, _ in loaded if isinstance(obj, type)}
        # The functions of one pickle share their globals.
        namespace: dict[str, Any] = next((obj.__globals__ for obj, _ in loaded if _is_from_script(obj)), {})
        before = namespace.copy()
        yield
        self._globals = _changes(before, namespace)
        self._attributes = {cls: _changes(attributes, dict(vars(cls))) for cls, attributes in classes.items()}


_script: Script | None = None


def _is_from_script(obj: object) -> bool:
    return isinstance(obj, types.FunctionType) and obj.__globals__.get("__name__") == "__main__"


def _changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """The names that have been bound anew, and those whose data could have been changed in place."""

    def is_data(name: str, value: object) -> bool:
        is_internal = name.startswith(("__", "_abc_"))
        return not (is_internal or isinstance(value, (type, enum.Enum)) or hasattr(type(value), "__get__"))

    return {
        name: value
        for name, value in after.items()
        if name not in before or value is not before[name] or (is_data(name, value) and not is_constant(value))
    }
