"""Workers in a container. The image is made of this machine's own Python, with no package installed in it."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from images import libraries_of, write_image

import tender

pytestmark = pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("runc"), reason="it needs root and runc")

PYTHON = os.path.realpath(sys.executable)


def python_image(directory):
    stdlib = Path(sysconfig.get_path("stdlib"))
    libraries = libraries_of(PYTHON, tender._native.__file__, *stdlib.glob("lib-dynload/*.so"))
    config = {"Env": [f"PATH={os.path.dirname(PYTHON)}"], "Entrypoint": ["/absent"]}
    unneeded = r"^(site-packages|test|idlelib|config-[^/]*)/|\.opt-\d\.pyc$"
    return write_image(directory, [PYTHON, *libraries, stdlib], config, unneeded)


def look():
    return os.getcwd(), __file__


def test_an_image_needs_only_python(cluster, tmp_path):
    with tender.Executor(image=python_image(tmp_path), python=os.path.basename(PYTHON)) as pool:
        # This module imports pytest, which the image lacks.
        assert "pytest" in str(pool.submit(look).exception())
        assert pool.submit(lambda: (os.getcwd(), __import__("support").__file__)).result() == (
            "/sandbox",
            "/sandbox/.modules/support.py",
        )
