"""The examples of docs/engines.md, as a reader would paste them."""

import os
import re
import sys
from pathlib import Path

import pytest

import tender

ROOT = Path(__file__).parents[4]
PAGE = (ROOT / "docs/engines.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
# A block of `text` is a sample of output.
EXAMPLES = [(language, text) for language, text in BLOCKS if language != "text"]
# What each of them prints, in their order.
OUTPUTS = ["499500", "Row(sum(id)=499500)", "1000", "328350", "285", "3 4", "2 processes begin"]
# The files that one example writes, and a later one may use.
FILES = re.findall(r"^cat > (\S+) <<'END'\n(.*?)^END$", PAGE, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(("example", "output"), list(zip(EXAMPLES, OUTPUTS, strict=True)), ids=OUTPUTS)
def test_an_example_works(site, example, output):
    language, text = example
    (site.work / "examples").symlink_to(ROOT / "examples")
    for name, content in FILES:
        site.write(name, content)
    # The packages are installed. Debian's torchrun needs these two settings under Python 3.11.
    text = re.sub(r"^pip install .*", "", text, flags=re.MULTILINE)
    with tender.LocalCluster(resources="cpus:2;mem:8GiB") as cluster:
        env = {**os.environ, "TENDER_ACCESS": str(cluster.access_file), "PET_REDIRECTS": "1", "PET_TEE": "1"}
        assert output in site.ok(*{"sh": ["sh", "-e"], "python": [sys.executable]}[language], "-c", text, env=env)
