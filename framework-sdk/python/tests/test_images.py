"""Workers in a container. The image is made of this machine's own Python, with no package installed in it."""

import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

import tender

pytestmark = pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("runc"), reason="it needs root and runc")

PYTHON = os.path.realpath(sys.executable)


def write_layer(path):
    stdlib = Path(sysconfig.get_path("stdlib"))
    binaries = [PYTHON, tender._native.__file__, *stdlib.glob("lib-dynload/*.so")]
    libraries = set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *binaries], text=True)))
    unneeded = re.compile(r"/(site-packages|test|idlelib|config-[^/]*)$|\.opt-\d\.pyc$")
    with tarfile.open(path, "w", dereference=True) as layer:
        for file in (PYTHON, *libraries, stdlib):
            layer.add(file, filter=lambda entry: None if unneeded.search(entry.name) else entry)


def write_image(directory):
    def blob(media_type, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(content).hexdigest()
        (directory / "blobs/sha256" / digest).write_bytes(content)
        return {
            "mediaType": f"application/vnd.oci.image.{media_type}",
            "digest": f"sha256:{digest}",
            "size": len(content),
        }

    (directory / "blobs/sha256").mkdir(parents=True)
    write_layer(directory / "layer.tar")
    layer = blob("layer.v1.tar", (directory / "layer.tar").read_bytes())
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Env": [f"PATH={os.path.dirname(PYTHON)}"], "Entrypoint": ["/absent"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    manifest = {"schemaVersion": 2, "config": blob("config.v1+json", config), "layers": [layer]}
    index = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", manifest)]}
    (directory / "index.json").write_text(json.dumps(index))
    (directory / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def look():
    return os.getcwd(), __file__


def test_an_image_needs_only_python(cluster, tmp_path):
    write_image(tmp_path)
    with tender.Executor(image=f"oci:{tmp_path}", python=os.path.basename(PYTHON)) as pool:
        # This module imports pytest, which the image lacks.
        assert "pytest" in str(pool.submit(look).exception())
        assert pool.submit(lambda: (os.getcwd(), __import__("support").__file__)).result() == (
            "/sandbox",
            "/sandbox/.modules/support.py",
        )
