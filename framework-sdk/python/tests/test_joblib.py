import os

import joblib
import pytest
from joblib import Parallel, delayed
from support import task_id

import tender.joblib


@pytest.fixture
def cluster():
    with tender.LocalCluster(agents=2, resources="cpus:2;mem:2GiB") as cluster:
        yield cluster


def test_loops_share_their_workers_and_outlast_an_error(cluster):
    def frameworks():
        return {id.split(".")[0] for id in Parallel()(delayed(task_id)() for _ in range(20))}

    with joblib.parallel_config(backend="tender", n_jobs=2, cluster=cluster, mem=512):
        assert len(frameworks() | frameworks()) == 1
        with pytest.raises(ZeroDivisionError):
            Parallel()(delayed(divmod)(1, n) for n in range(-3, 3))
        assert list(Parallel(return_as="generator")(delayed(abs)(-n) for n in range(500))) == list(range(500))


def test_parallel_itself_takes_an_executors_options(cluster):
    parallel = Parallel(2, backend="tender", cluster=cluster, initializer=os.umask, initargs=[0o70])
    assert parallel([delayed(os.umask)(0o70)]) == [0o70]


def test_by_default_it_takes_as_many_workers_as_fit(cluster):
    with joblib.parallel_config(backend="tender", cluster=cluster, cpus=0.5, inner_max_num_threads=3):
        assert joblib.effective_n_jobs(None) == 8
        assert Parallel()([delayed(os.getenv)("OPENBLAS_NUM_THREADS")]) == ["3"]
