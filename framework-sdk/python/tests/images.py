"""Making an OCI image out of this machine's own files."""

import hashlib
import json
import os
import platform
import re
import subprocess
import tarfile
from pathlib import Path


def libraries_of(*binaries):
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    return set(map(os.path.normpath, re.findall(r"(/\S+) \(0x", listing)))


def write_image(directory, paths, config, unneeded=r"$^"):
    """Writes an image with these files and directories at their own paths, and gives its name."""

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
    with tarfile.open(directory / "layer.tar", "w", dereference=True) as archive:
        for path in map(Path, paths):
            for file in (path, *path.rglob("*")):
                if file.is_file() and not re.search(unneeded, str(file.relative_to(path))):
                    archive.add(file)
    layer = blob("layer.v1.tar", (directory / "layer.tar").read_bytes())
    description = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    manifest = {"schemaVersion": 2, "config": blob("config.v1+json", description), "layers": [layer]}
    index = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", manifest)]}
    (directory / "index.json").write_text(json.dumps(index))
    (directory / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return f"oci:{directory}"
