"""CPython's own tests of executors, run on `tender.Executor`. They are those of Debian's Python 3.11."""

import unittest

import pytest
from test import test_concurrent_futures as cpython

import tender

pytestmark = pytest.mark.usefixtures("cluster")

PRIVATE = "it reads the private attributes of CPython's own executors"
BY_NAME = "its script imports the executor from concurrent.futures; test_workers.py has the same case"
SHARED = "it shares a lock or an object with the workers through multiprocessing"
BREAKS = "it expects the whole pool to break, where only that call fails"
RECYCLES = "there is no max_tasks_per_child"

CANNOT_APPLY = {
    "test_interpreter_shutdown": BY_NAME,
    "test_submit_after_interpreter_shutdown": BY_NAME,
    "test_hang_gh83386": BY_NAME,
    "test_processes_terminate": PRIVATE,
    "test_context_manager_shutdown": PRIVATE,
    "test_del_shutdown": PRIVATE,
    "test_shutdown_no_wait": PRIVATE,
    "test_killed_child": PRIVATE,
    "test_traceback": PRIVATE,
    "test_idle_process_reuse_one": PRIVATE,
    "test_idle_process_reuse_multiple": PRIVATE,
    "test_shutdown_deadlock_pickle": PRIVATE,
    "test_saturation": SHARED,
    "test_ressources_gced_in_workers": SHARED,
    "test_max_tasks_per_child": RECYCLES,
    "test_max_tasks_per_child_defaults_to_spawn_context": RECYCLES,
    "test_max_tasks_early_shutdown": RECYCLES,
    "test_exit_at_task_unpickle": BREAKS,
    "test_error_at_task_unpickle": BREAKS,
    "test_crash_at_task_unpickle": BREAKS,
    "test_crash_during_func_exec_on_worker": BREAKS,
    "test_crash_during_result_pickle_on_worker": BREAKS,
    "test_error_during_result_unpickle_in_result_handler": BREAKS,
    "test_exit_during_result_unpickle_in_result_handler": BREAKS,
    "test_shutdown_deadlock": BREAKS,
}


class OnTender(cpython.ExecutorMixin):
    @staticmethod
    def executor_type(mp_context=None, **options):
        return tender.Executor(**options)

    def get_context(self):
        return None

    def setUp(self):
        if reason := CANNOT_APPLY.get(self._testMethodName):
            self.skipTest(reason)
        super().setUp()
        # The tests count on a worker being there at once.
        self.executor.submit(cpython.mul, 0, 0).result()


class TestExecutor(OnTender, cpython.ProcessPoolExecutorTest, unittest.TestCase):
    pass


class TestShutdown(OnTender, cpython.ProcessPoolShutdownTest, unittest.TestCase):
    pass


class TestWait(OnTender, cpython.WaitTests, unittest.TestCase):
    pass


class TestAsCompleted(OnTender, cpython.AsCompletedTests, unittest.TestCase):
    pass


class TestDeadlock(OnTender, cpython.ExecutorDeadlockTest, unittest.TestCase):
    pass


# FailingInitializerMixin reads private attributes too. test_workers.py has its case.
class TestInitializer(OnTender, cpython.InitializerMixin, unittest.TestCase):
    pass
