"""The build backend: maturin's, with Tender's programs added to the wheel.

They must be real programs, since the agent starts its keeper from its own file, and `--detach` uploads it. maturin
builds either a module or programs, so these are built first and handed to it as data.
"""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import get_requires_for_build_editable, get_requires_for_build_wheel, prepare_metadata_for_build_wheel

__all__ = [
    "build_editable",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

PROGRAMS = ("tender", "tender-master", "tender-agent")
# Where maturin looks for a wheel's data.
DATA = Path("tender._native.data")

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"

Settings = Mapping[str, Any] | None


@contextlib.contextmanager
def programs_as_data(settings: Settings) -> Iterator[None]:
    """Builds the programs with the profile that maturin has been told to use."""
    args = maturin.get_maturin_pep517_args(settings)
    profile = args[args.index("--profile") + 1] if "--profile" in args else "release"
    build = ["cargo", "build", "--locked", "--workspace", "--profile", profile, *(f"--bin={name}" for name in PROGRAMS)]
    lines = subprocess.check_output([*build, "--message-format=json-render-diagnostics"]).splitlines()
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        for program in filter(None, (json.loads(line).get("executable") for line in lines)):
            shutil.copy(program, DATA / "scripts")
        yield
    finally:
        shutil.rmtree(DATA)


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    with programs_as_data(config_settings):
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with programs_as_data(config_settings):
        return str(maturin.build_editable(wheel_directory, config_settings, metadata_directory))
