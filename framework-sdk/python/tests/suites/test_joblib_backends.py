"""joblib's own tests of backends: each one that it runs on several, its default among them, is run on "tender"."""

import pytest
from joblib.test import test_parallel

import tender.joblib  # noqa: F401

pytestmark = pytest.mark.usefixtures("cluster")

CANNOT_APPLY = {}


def is_over_backends(mark):
    return mark.name == "parametrize" and mark.args[0] == "backend" and "loky" in mark.args[1]


for name, test in vars(test_parallel).items():
    marks = getattr(test, "pytestmark", []) if name.startswith("test_") else []
    if any(map(is_over_backends, marks)):
        on_tender = pytest.mark.parametrize("backend", ["tender"]).mark
        test.pytestmark = [on_tender if is_over_backends(mark) else mark for mark in marks]
        globals()[name] = pytest.mark.skip(CANNOT_APPLY[name])(test) if name in CANNOT_APPLY else test
del test
