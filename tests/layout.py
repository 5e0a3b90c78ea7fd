#!/usr/bin/env python3
"""Checks the boundaries in docs/architecture.md that the compiler does not keep."""

import graphlib
import re
import subprocess
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The crates that each of these packages must build without.
KEPT_OUT = {
    "tender-core": {"tokio"},
    "tender-flint": {"axum", "utoipa", "reqwest", "tender-mesos", "tender-mesos-gateway"},
}


def product_code(file: Path) -> str:
    """The file without its comments and tests."""
    if "tests" in file.relative_to(ROOT).with_suffix("").parts or file.name == "golden.rs":
        return ""
    return re.sub(r"//.*", "", file.read_text().partition("\n#[cfg(test)]\nmod tests {")[0])


def import_cycles(source: Path) -> Iterator[str]:
    """Cycles among the directories of one crate."""
    directories = {path.name for path in source.iterdir() if path.is_dir()}
    imports: dict[str, set[str]] = defaultdict(set)
    for directory in directories:
        for file in (source / directory).rglob("*.rs"):
            for paths in re.findall(r"\bcrate::(\w+|\{[^;]*)", product_code(file)):
                imports[directory] |= set(re.findall(r"(?<!:)\b\w+", paths)) & directories - {directory}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        yield f"{source.relative_to(ROOT)}: these directories import each other: {' <- '.join(error.args[1])}"


def unwanted_dependencies(package: str) -> Iterator[str]:
    command = ["cargo", "tree", "--locked", "--package", package, "--edges", "normal", "--prefix", "none"]
    tree = subprocess.check_output(command, cwd=ROOT, text=True)
    for crate in sorted(KEPT_OUT[package] & {line.split()[0] for line in tree.splitlines()}):
        yield f"{package} depends on {crate}"


def ways_round_the_sdk() -> Iterator[str]:
    """What the frameworks depend on that no other framework could."""
    for manifest in sorted(ROOT.glob("frameworks/*/Cargo.toml")):
        for crate in tomllib.loads(manifest.read_text())["dependencies"]:
            if crate.startswith("tender-") and crate not in {"tender-sdk", "tender-framework-base"}:
                yield f"{manifest.parent.relative_to(ROOT)} depends on {crate}, and not only on the SDK"


def faults() -> Iterator[str]:
    for member in tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]:
        if (ROOT / member / "src").is_dir():
            yield from import_cycles(ROOT / member / "src")
    for package in KEPT_OUT:
        yield from unwanted_dependencies(package)
    yield from ways_round_the_sdk()


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
