import os
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pyspark
import pytest
from images import libraries_of, write_image
from sites import HOSTS, MASTER, lines
from support import until

import tender

SUBMIT = ["tender", "spark", "submit"]
START = """
        import os, sys, time
        from pyspark.sql import SparkSession
        spark = SparkSession.builder.appName("app").getOrCreate()
        sc = spark.sparkContext
"""


def application(site, source):
    return site.write("app.py", START + "        " + source.strip(" \n"))


@pytest.mark.quick
def test_a_shuffle_runs_on_executors_of_the_given_size_on_two_hosts(site):
    site.write("helper.py", "def key(number): return number % 3")
    app = application(
        site,
        """
        import helper, tender
        print(sorted(sc.range(1000, numSlices=4).keyBy(helper.key).reduceByKey(lambda a, b: a + b).collect()))
        print(sc.range(1, numSlices=1).map(lambda _: os.environ["TENDER_MEM"]).collect())
        print(tender.Client().frameworks()[0]["report"]["link"])
        """,
    )
    flags = ["--num-executors", 2, "--executor-cores", 2, "--executor-memory", "600m", "--queue", "etl"]
    sums, memory, link = site.ok(*SUBMIT, *flags, "--py-files", "helper.py", app).splitlines()
    assert sums == "[(0, 166833), (1, 166167), (2, 166500)]"
    assert memory == f"['{600 + 384 + 2 * 512}']"
    assert link == f"http://{MASTER}:4040"
    framework = site.framework("app")
    assert (framework["state"], framework["pool"]) == ("finished", "etl")
    assert sorted(task["agent"] for task in site.client.tasks(all=True)) == list(HOSTS)


def test_a_program_that_fails_after_stopping_spark_is_listed_as_failed(site):
    assert site.call(*SUBMIT, application(site, "spark.stop(); sys.exit(3)")).returncode == 3
    assert site.framework("app")["state"] == "failed"


@pytest.mark.parametrize("cause", ["share", "drain", "preemption"])
def test_executors_give_way_and_nothing_is_computed_twice(site, cause):
    ran, go = site.work / "ran", site.work / "go"
    job = site.script(
        f"""
        import os, time, tender.spark
        def note(number):
            time.sleep(0.1 if os.path.exists("{go}") else 1)
            with open("{ran}", "a") as log:
                print(os.environ["TENDER_TASK_ID"], file=log)
            return number % 2, 1
        sc = tender.spark.session("app", {{"spark.executor.instances": 4}}).sparkContext
        print(sorted(sc.range(240, numSlices=240).map(note).reduceByKey(lambda a, b: a + b, 2).collect()))
        """
    )
    # With two on each host, some blocks move to a neighbour.
    until(lambda: len(set(lines(ran))) == 4)
    if cause == "drain":
        site.ok("tender", "drain", "a1")
        until(lambda: site.running("app") == 2)
    else:
        site.ok("tender", "run", "--pool", "urgent" if cause == "preemption" else "other", "--", "true")
    assert len(lines(ran)) < 240
    go.touch()
    assert job.communicate()[0].strip() == "[(0, 120), (1, 120)]"
    assert len(lines(ran)) == 240
    assert site.framework("app")["state"] == "finished"


def test_a_notebook_follows_its_work_and_starts_again_after_a_kill(site):
    notebook = site.script(
        """
        import time, pyspark, tender, tender.spark
        def await_executors(count):
            while len(tender.Client().tasks()) != count:
                time.sleep(0.1)
        sc = tender.spark.session("app").sparkContext
        job = pyspark.InheritableThread(lambda: sc.range(8, numSlices=8).foreach(lambda _: time.sleep(600)))
        job.start()
        await_executors(4)
        sc.cancelAllJobs()
        await_executors(0)
        tender.Client().kill("app")
        while not sc._jsc.sc().isStopped():
            time.sleep(0.1)
        print(tender.spark.session("again", {"spark.executor.instances": 1}).sparkContext.range(5).sum())
        """
    )
    assert notebook.communicate()[0] == "10\n"


def test_cluster_mode_is_a_detached_job_with_the_files_that_it_names(site):
    site.write("helper.py", "def double(number): return 2 * number")
    for kind in ("zip", "gztar"):
        shutil.make_archive("packed", kind, base_dir=site.write("note.txt", "read").name)
    app = application(
        site,
        """
        import helper
        notes = [open(directory + "/note.txt").read() for directory in (".", "alias", "packed.zip")]
        print("sum", sc.range(10).map(helper.double).sum(), *notes)
        """,
    )
    files = ["--py-files", "helper.py", "--files", "note.txt", "--archives", "packed.tar.gz#alias,packed.zip"]
    job = site.ok(*SUBMIT, "--deploy-mode", "cluster", *files, app.name).strip()
    app.unlink()
    site.ok("tender", "wait", job)
    assert "sum 90 read read read" in site.ok("tender", "logs", job)


@pytest.mark.parametrize(
    ("tool", "typed"),
    [
        ("pyspark", "print(sc.range(100).sum())"),
        ("shell", "sc.range(0, 100).sum"),
        ("sql", "select sum(id) from range(100);"),
    ],
)
def test_the_shells(site, tool, typed):
    env = {**os.environ, "PYSPARK_DRIVER_PYTHON_OPTS": "-i"}
    assert "4950" in site.ok("tender", "spark", tool, "--num-executors", 1, input=typed + "\n", env=env)
    assert len(site.client.tasks(all=True)) == 1


def test_executors_run_in_an_image(site):
    java, home = Path(shutil.which("java")).resolve().parents[1], Path(pyspark.__file__).parent
    tools = [f"/usr/bin/{name}" for name in ("bash", "env", "dirname", "head", "ls", "rm", "chmod")]
    libraries = libraries_of(*tools, *java.glob("lib/*/libjvm.so"), java / "bin/java")
    config = {"Env": [f"PATH=/usr/bin:{java}/bin", f"SPARK_HOME={home}"]}
    image = write_image(site.work / "image", [*tools, *libraries, java, home, "/etc/passwd"], config, "^jmods/")
    query = "select reflect('java.lang.System', 'getProperty', 'user.dir'), id from range(1)"
    flags = ["--num-executors", 1, "--conf", f"spark.tender.image={image}"]
    assert "/sandbox\t0" in site.ok("tender", "spark", "sql", *flags, "-e", query)


def test_tasks_are_given_their_executors_gpus(site):
    app = application(
        site,
        """
        from pyspark import TaskContext
        def look(_):
            return TaskContext.get().resources()["gpu"].addresses
        print(*sorted(sc.range(1, numSlices=1).map(look).first()))
        """,
    )
    flags = [
        "--num-executors",
        1,
        "-c",
        "spark.executor.resource.gpu.amount=2",
        "-c",
        "spark.task.resource.gpu.amount=2",
    ]
    with tender.LocalCluster(resources="cpus:1;mem:4GiB;gpus:2") as cluster:
        assert site.ok("tender", "--access", cluster.access_file, *SUBMIT[1:], *flags, app) == "0 1\n"


def test_a_stage_that_needs_other_executors_is_refused_and_not_run_on_the_usual_ones(site):
    app = application(
        site,
        """
        from pyspark.resource import ExecutorResourceRequests, ResourceProfileBuilder
        profile = ResourceProfileBuilder().require(ExecutorResourceRequests().cores(2)).build
        sc.range(1).withResources(profile).sum()
        """,
    )
    done = site.call(*SUBMIT, app)
    assert done.returncode != 0 and "ResourceProfiles are only supported on" in done.stdout + done.stderr


def test_a_stranger_is_refused_and_a_killed_driver_frees_its_executors(site):
    app = application(
        site,
        """
        sc.range(1).sum()
        print(os.environ["_SPARK_AUTH_SECRET"], sc.getConf().get("spark.driver.port"), os.getppid(), flush=True)
        time.sleep(600)
        """,
    )
    job = site.start(*SUBMIT, "--num-executors", 1, app, stdout=subprocess.PIPE)
    secret, port, driver = job.stdout.readline().split()
    site.assert_hidden_from_other_users(secret)
    application_id = site.framework("app")["id"]
    with urllib.request.urlopen(f"http://{MASTER}:4040/api/v1/applications/{application_id}/environment") as page:
        assert secret not in page.read().decode()
    executor = ["spark-class", "org.apache.spark.executor.CoarseGrainedExecutorBackend", "--cores", 1, "--app-id", "x"]
    executor += ["--executor-id", 99, "--driver-url", f"spark://CoarseGrainedScheduler@{MASTER}:{port}"]
    # The second has what any user can read on the driver's command line.
    for options in ("", "-Dspark.authenticate=true -Dspark.authenticate.secret=see-environment"):
        stranger = site.call(*executor, env={**os.environ, "SPARK_EXECUTOR_OPTS": options, "SPARK_LOCAL_IP": MASTER})
        assert stranger.returncode != 0 and re.search("sasl", stranger.stderr, re.IGNORECASE)
    os.kill(int(driver), 9)
    job.wait()
    assert site.framework("app")["state"] == "failed"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--executor-memory", "100g"], "lower spark.executor.memory"),
        (["--conf", "spark.tender.executor.home=/nowhere"], "there is no Spark in /nowhere"),
    ],
)
def test_an_executor_that_cannot_start_fails_the_job_with_the_way_out(site, flags, message):
    done = site.call(*SUBMIT, *flags, application(site, "sc.range(1).sum()"))
    assert done.returncode != 0 and message in done.stdout + done.stderr


@pytest.mark.parametrize(("variable", "message"), [("SPARK_HOME", "holds no Spark"), ("JAVA_HOME", "cannot find Java")])
def test_what_is_missing_is_said_in_one_line(site, variable, message):
    done = site.call(*SUBMIT, "app.py", env={**os.environ, variable: "/nowhere"})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and message in done.stderr
