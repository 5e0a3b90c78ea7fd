"""What travels to a worker and back."""

import asyncio
import concurrent.futures
import functools
import multiprocessing
import os
import pickle
import sys
import threading
import traceback

import numpy
import pytest
from support import Gate, run_script, task_id

import tender


@pytest.fixture(scope="module")
def pool():
    with (
        tender.LocalCluster(resources="cpus:1;mem:2GiB") as cluster,
        tender.Executor(1, cluster=cluster, idle_timeout=float("inf")) as pool,
    ):
        yield pool


class Counter:
    count = 0

    def add(self):
        self.count += 1
        return self.count


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def throw(make_error):
    raise make_error()


def test_a_call_sees_values_as_they_were_when_it_was_submitted(pool):
    offset, items, futures = 0, [], []
    for _ in range(3):
        offset += 10
        items.append(1)
        futures.append(pool.submit(lambda items, *, fn: offset + len(items) + fn, items, fn=100))  # noqa: B023
    assert [future.result() for future in futures] == [111, 122, 133]


def test_each_call_gets_its_own_copy_of_a_methods_object(pool):
    counter = Counter()
    assert [pool.submit(counter.add).result() for _ in range(3)] == [1, 1, 1]
    assert list(pool.map(functools.partial(lambda items, x: items.append(x) or items, []), "ab")) == [["a"], ["b"]]


def test_equal_closures_do_not_share_their_state(pool):
    def make(items):
        return lambda: items.pop()

    assert [pool.submit(make([1, 2])).result() for _ in range(3)] == [2, 2, 2]


def test_a_class_of_the_script_is_unharmed_when_it_comes_home(cluster, tmp_path):
    source = """
        import dataclasses, tender
        scale = 1

        @dataclasses.dataclass
        class Point:
            x: int
            def scaled(self):
                return self.x * scale

        def remotely():
            return Point(2).scaled()

        with tender.Executor(1) as pool:
            assert pool.submit(lambda: Point(2)).result() == Point(2)
            for scale in (1, 10, 1):
                print(Point(2).scaled(), pool.submit(remotely).result())
    """
    assert run_script(tmp_path, source) == "2 2\n20 20\n2 2\n"


def test_a_function_is_loaded_once_and_again_when_it_has_been_forgotten(pool):
    calls = []

    def count():
        calls.append(1)
        return len(calls)

    assert [pool.submit(count).result() for _ in range(3)] == [1, 2, 3]
    assert [pool.submit(lambda n=n: n).result() for n in range(100)] == list(range(100))
    assert pool.submit(count).result() == 1


@pytest.mark.parametrize("chunksize", [1, 7, 5000])
def test_map_keeps_the_order(pool, chunksize):
    assert list(pool.map(divmod, range(2000), range(1, 2001), chunksize=chunksize)) == [(0, n) for n in range(2000)]


@pytest.mark.parametrize("size", [0, (64 << 10) + 1, 1 << 20, (9 << 20) + 3])
def test_values_of_any_size_come_back_whole(pool, size):
    data = os.urandom(size)
    value = [data, bytearray(data), data.hex(), {"n": size}]
    assert pool.submit(lambda value: value, value).result() == value


def test_arrays_keep_their_layout_and_can_be_written(pool):
    def double(array):
        array *= 2
        return array

    array = numpy.arange(600_000.0).reshape(600, 1000)
    for each in (array, array.T, array[::2, ::3]):
        assert numpy.array_equal(pool.submit(double, each).result(), 2 * each)


def test_an_exception_comes_with_the_remote_traceback(pool):
    error = pool.submit(throw, lambda: KeyError("lost")).exception()
    assert (type(error), error.args, type(error.__cause__)) == (KeyError, ("lost",), tender.RemoteTraceback)
    assert "raise make_error()" in "".join(traceback.format_exception(error))
    assert "lambda: 1 / 0" in str(pool.submit(lambda: 1 / 0).exception().__cause__)
    assert pool.submit(sys.exit, 3).exception().code == 3


@pytest.mark.parametrize(
    ("make_error", "text"),
    [(lambda: NeedsTwo(1, 2), "NeedsTwo: 1 and 2"), (lambda: OSError(threading.Lock()), "OSError: <unlocked")],
)
def test_an_exception_that_cannot_travel_is_still_told(pool, make_error, text):
    error = pool.submit(throw, make_error).exception()
    assert isinstance(error, tender.RemoteError) and text in str(error)
    assert "raise make_error()" in str(error.__cause__)


def test_what_cannot_be_pickled_fails_only_its_own_call(pool):
    class Unloadable:
        def __reduce__(self):
            return throw, (pickle.UnpicklingError,)

    assert isinstance(pool.submit(id, threading.Lock()).exception(), TypeError)
    assert isinstance(pool.submit(threading.Lock).exception(), TypeError)
    assert isinstance(pool.submit(id, Unloadable()).exception(), pickle.UnpicklingError)
    assert isinstance(pool.submit(Unloadable).exception(), pickle.UnpicklingError)
    assert pool.submit(abs, -1).result() == 1


def test_only_a_call_that_has_not_started_can_be_cancelled(pool, tmp_path):
    gate = Gate(tmp_path)
    running = pool.submit(gate.wait, "done")
    gate.reached_by(1)
    *_, pending = [pool.submit((tmp_path / f"ran-{n}").touch) for n in range(100)]
    assert (running.running(), running.cancel(), pending.running(), pending.cancel()) == (True, False, False, True)
    assert concurrent.futures.wait([running, pending], return_when="FIRST_COMPLETED").done == {pending}
    gate.open()
    assert (running.result(), pool.submit(abs, 0).result()) == ("done", 0)
    assert (tmp_path / "ran-98").exists() and not (tmp_path / "ran-99").exists()


def test_asyncio_can_await_it(pool):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 5)

    assert asyncio.run(main()) == 32


def test_the_scripts_own_modules_travel(cluster, tmp_path):
    (tmp_path / "pack/inner").mkdir(parents=True)
    (tmp_path / "pack/__init__.py").write_text("from .inner import deep\n")
    (tmp_path / "pack/inner/deep.py").write_text("def where(): return __file__\n")
    (tmp_path / "lazy.py").write_text("VALUE = 7\n")
    source = """
        import os, pathlib, sys, pack, tender

        def hide_originals():
            from tender import _modules
            _modules._holds = lambda *_: False

        def lazily():
            import lazy
            return lazy.VALUE

        with tender.Executor(1) as shared, tender.Executor(1, initializer=hide_originals) as apart:
            assert shared.submit(pack.deep.where).result() == pack.deep.__file__
            assert apart.submit(pack.deep.where).result().endswith("/.modules/pack/inner/deep.py")
            print(apart.submit(lazily).result(), "lazy" in sys.modules)
            print(repr(apart.submit(__import__, "absent").exception()))
    """
    assert run_script(tmp_path, source) == "7 False\nModuleNotFoundError(\"No module named 'absent'\")\n"


def test_what_an_initializer_sets_in_the_script_is_seen_by_calls(cluster, tmp_path):
    source = """
        import tender
        model, table, scale = None, {}, 1

        def load(value):
            global model
            model, table["bias"] = value * scale, 100

        def predict(x):
            return model * x * scale + table["bias"]

        with tender.Executor(2, initializer=load, initargs=[3]) as pool:
            print(list(pool.map(predict, [1, 2])))
            scale = 10
            print(pool.submit(lambda function: function(1), predict).result())
    """
    assert run_script(tmp_path, source) == "[103, 106]\n130\n"


def test_each_call_sees_a_class_as_it_was_but_for_what_the_initializer_has_set(cluster, tmp_path):
    source = """
        import abc, enum, tender
        registry = {}

        class Colour(enum.Enum):
            RED = 1

        class Base(abc.ABC):
            def __init_subclass__(cls):
                registry[cls.__name__] = cls

        class Model(Base):
            weights, scale, colour = None, 1, Colour.RED

        def load():
            Model.weights = 100

        def first():
            return Model.weights * Model.scale, Model()

        def second():
            return Model.weights * Model.scale, Model()

        with tender.Executor(1, initializer=load) as pool:
            for function, Model.scale in [(first, 1), (second, 2), (first, 1)]:
                print(pool.submit(function).result()[0])
        print(registry["Model"] is Model, Model.weights)
    """
    assert run_script(tmp_path, source) == "100\n200\n100\nTrue None\n"


def test_later_workers_get_a_module_as_the_caller_has_it(cluster, tmp_path):
    (tmp_path / "edited.py").write_text("def value(): return 1\n")
    source = """
        import importlib, os, pathlib, edited, tender

        with tender.Executor(1) as pool:
            def on_a_new_worker():
                tender.Client().kill(pool.submit(os.getenv, "TENDER_TASK_ID").result())
                while pool.submit(os.getpid).result() == pid[0]:
                    pass
                pid[0] = pool.submit(os.getpid).result()
                return pool.submit(edited.value).result()

            pid = [pool.submit(lambda: edited.value() and os.getpid()).result()]
            pathlib.Path(edited.__file__).write_text("def value(): return 22222")
            print(on_a_new_worker())
            importlib.reload(edited)
            print(on_a_new_worker())
    """
    assert run_script(tmp_path, source) == "1\n22222\n"


def test_a_calls_own_processes_find_the_callers_modules(pool):
    def in_a_child():
        with multiprocessing.get_context("spawn").Pool(1) as children:
            return children.apply(task_id)

    assert pool.submit(in_a_child).result() == pool.submit(task_id).result()


def test_what_workers_print_is_shown(cluster, capsys):
    def talk():
        print("größe")
        os.write(2, b"from C\n")
        print("unfinished", end="")

    with tender.Executor(1, initializer=print, initargs=["early"]) as pool:
        pool.submit(talk)
    assert capsys.readouterr() == ("early\ngröße\nunfinished", "from C\n")


def test_workers_get_the_surroundings_that_are_asked_for(cluster, tmp_path, monkeypatch):
    def look():
        return sorted(name for name in os.listdir() if name.endswith(".txt")), *map(
            os.getenv, ["OWN", "OMP_NUM_THREADS"]
        )

    for name in ("shipped.txt", "left.txt"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OWN", "inherited")
    with tender.Executor(files=["shipped.txt"], cpus=2) as apart, tender.Executor(here=True) as here:
        assert apart.submit(look).result() == (["shipped.txt"], None, "2")
        assert here.submit(look).result() == (["left.txt", "shipped.txt"], "inherited", "1")
