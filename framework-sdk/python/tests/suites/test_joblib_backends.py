"""joblib's own tests of backends: each one that it runs on several, its default among them, is run on "tender"."""

import pytest
from joblib.test import test_parallel

import tender.joblib

SHARED = "it shares an object with the workers through multiprocessing"
MEMMAP = "it tests the memory maps through which joblib's own backends pass arrays on one machine"

CANNOT_APPLY = {
    "test_dispatch_multiprocessing": SHARED,
    "test_initializer_context": SHARED,
    "test_initializer_parallel": SHARED,
    "test_auto_memmap_on_arrays_from_generator": MEMMAP,
    "test_memmapping_leaks": MEMMAP,
}


@pytest.fixture(autouse=True)
def on_tender(cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(test_parallel, "get_workers", lambda backend: backend._executor)
    # Some tests run scripts, which must have the backend too.
    (tmp_path / "sitecustomize.py").write_text("import tender.joblib")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    yield
    tender.joblib._spare.clear()


def is_over_backends(mark):
    return mark.name == "parametrize" and mark.args[0] == "backend" and "loky" in mark.args[1]


for name, test in vars(test_parallel).items():
    marks = getattr(test, "pytestmark", []) if name.startswith("test_") else []
    if any(map(is_over_backends, marks)):
        only_tender = pytest.mark.parametrize("backend", ["tender"]).mark
        test.pytestmark = [only_tender if is_over_backends(mark) else mark for mark in marks]
        globals()[name] = pytest.mark.skip(CANNOT_APPLY[name])(test) if name in CANNOT_APPLY else test
del test
