"""A function is pickled again whenever a call could tell the difference."""

import types

import pytest

from tender._functions import Functions

SCRIPT = """
import math
scale, items = 2, [1]

def helper(x, *, power=1):
    return (scale * x) ** power

def constant(x=(1, 2)):
    return [math.sqrt(helper(each)) for each in x]

def mutable():
    return items

def recursive():
    return recursive()

def make(n):
    return lambda: n
"""


@pytest.fixture
def script():
    namespace = {"__name__": "__main__"}
    exec(SCRIPT, namespace)  # noqa: S102
    return namespace


@pytest.mark.parametrize(
    ("function", "change", "is_pickled_again"),
    [
        ("constant", "items.append(2)", False),
        ("make(1)", "", False),
        ("constant", "scale = 3", True),
        ("constant", "scale = 2.0", True),
        ("constant", "del scale", True),
        ("constant", "helper.__kwdefaults__['power'] = 2", True),
        ("constant", "constant.__defaults__ = ((1,), 2)", True),
        ("constant", "constant.note = 1", True),
        ("constant", "def helper(x): return x", True),
        ("make(scale)", "scale = 3", True),
        ("make((items,))", "", True),
        ("mutable", "", True),
        ("items.append", "", True),
        ("recursive", "", True),
    ],
)
def test_a_function_is_pickled_again_unless_it_is_certain_to_be_the_same(script, function, change, is_pickled_again):
    pickles = []
    functions = Functions(lambda code: pickles.append(code) or types.SimpleNamespace(id=code))
    functions.prepare(eval(function, script))
    exec(change, script)  # noqa: S102
    functions.prepare(eval(function, script))
    assert len(pickles) == 1 + is_pickled_again
