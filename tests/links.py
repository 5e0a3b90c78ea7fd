#!/usr/bin/env python3
"""Checks that the relative links of the Markdown files resolve, and that the README's tables list every page."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

ROOT = Path(__file__).resolve().parent.parent
README = ROOT / "README.md"

FENCED = re.compile(r"^ *(```+).*?^ *\1 *$", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"(`+)(?:(?!\n\n).)+?\1", re.DOTALL)
# The target of `[text](target)`, or of the definition `[label]: target`.
LINK = re.compile(r"(?:\]\(|^\[[^\]\n]+\]: +)([^)\s]+)", re.MULTILINE)


def without(pattern: re.Pattern[str], text: str) -> str:
    """The lines keep their numbers."""
    return pattern.sub(lambda match: "\n" * match[0].count("\n"), text)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them: a heading in lower case, without punctuation, and with a number if it is repeated."""
    found: set[str] = set()
    for heading in re.findall(r"^#{1,6} +(.*?) *$", without(FENCED, page.read_text()), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        anchor = plain = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{plain}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page: Path, tracked: set[Path]) -> Iterator[str]:
    text = without(CODE, without(FENCED, page.read_text()))
    for link in LINK.finditer(text):
        if re.match(r"[a-z]+:", link[1]):
            continue
        path, _, anchor = unquote(link[1]).partition("#")
        target = (page.parent / path).resolve() if path else page
        line = 1 + text.count("\n", 0, link.start())
        if target not in tracked:
            yield f"{page.relative_to(ROOT)}:{line}: {link[1]}: git has no such file"
        elif anchor and target.suffix == ".md" and anchor not in anchors(target):
            yield f"{page.relative_to(ROOT)}:{line}: {link[1]}: there is no such heading"


def unlisted_pages(pages: list[Path]) -> Iterator[str]:
    rows = [line for line in README.read_text().splitlines() if line.startswith("|")]
    listed = {ROOT / target for row in rows for target in LINK.findall(row)}
    for page in pages:
        if page.is_relative_to(ROOT / "docs") and page not in listed:
            yield f"README.md: no table of pages has {page.relative_to(ROOT)}"


def faults() -> Iterator[str]:
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    files = [ROOT / name for name in names if (ROOT / name).is_file()]
    tracked = {*files, *(directory for file in files for directory in file.parents if directory.is_relative_to(ROOT))}
    pages = [file for file in files if file.suffix == ".md"]
    for page in pages:
        yield from broken_links(page, tracked)
    yield from unlisted_pages(pages)


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
