"""Letting workers import the caller's own modules, such as those beside its script.

A worker asks for each module when it first imports it, so only what is used travels. Installed packages never do.
"""

import importlib.machinery
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import NamedTuple


class Module(NamedTuple):
    """A module as the caller has it. A namespace package has no file, and only a package has directories."""

    file: str | None
    content: bytes
    directories: list[str] | None


class OwnModules:
    """In the caller: the modules that its workers may ask for."""

    def __init__(self) -> None:
        self._imported: dict[str, tuple[ModuleSpec, Module | None]] = {}

    def describe(self, name: str) -> Module | None:
        """The module of this name, if it is one of the caller's own. Nothing is imported for it."""
        spec = _find(name)
        if spec is None:
            return None
        if name not in sys.modules:
            return _read(spec)
        # Workers that start later get the same text, though the file is edited. A reload makes a new spec.
        if name not in self._imported or self._imported[name][0] is not spec:
            self._imported[name] = spec, _read(spec)
        return self._imported[name][1]


def own_path() -> list[str]:
    """The directories in which the caller looks for modules of its own."""
    return [path for path in map(os.path.abspath, sys.path) if os.path.isdir(path) and not _is_installed(path)]


def _read(spec: ModuleSpec) -> Module | None:
    directories = None if spec.submodule_search_locations is None else list(spec.submodule_search_locations)
    file = spec.origin if spec.has_location else None
    places = [file] if file else directories
    if not places or any(map(_is_installed, places)):
        return None
    return Module(file, Path(file).read_bytes() if file else b"", directories)


def _find(name: str) -> ModuleSpec | None:
    parent, _, _ = name.rpartition(".")
    if name in sys.modules or not parent:
        return importlib.util.find_spec(name)
    package = _find(parent)
    return package and importlib.machinery.PathFinder.find_spec(name, package.submodule_search_locations or [])


def _is_installed(path: str) -> bool:
    roots = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(Path(path).is_relative_to(root) for root in roots)


class Finder:
    """In a worker: finds modules by asking the caller, and keeps copies of them in `directory`."""

    def __init__(self, ask: Callable[[str], Module | None], directory: Path) -> None:
        self._ask = ask
        self._directory = directory
        self._found: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        parent, _, _ = name.rpartition(".")
        may_be_own = parent in self._found if parent else name not in sys.stdlib_module_names
        module = self._ask(name) if may_be_own else None
        if module is None:
            return None
        self._found.add(name)
        if module.file is None:
            spec = ModuleSpec(name, None)
            spec.submodule_search_locations = module.directories
            return spec
        file = Path(module.file)
        # Where the file system is shared, the original is used, so that it finds the data files beside it.
        if not _holds(file, module.content):
            packages = name.split(".") if module.directories is not None else name.split(".")[:-1]
            file = self._directory.joinpath(*packages, file.name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(module.content)
        return importlib.util.spec_from_file_location(name, file)


def _holds(file: Path, content: bytes) -> bool:
    try:
        return file.read_bytes() == content
    except OSError:
        return False
