"""Ray and Spark in local mode, with two workers, on the loopback interface and with nothing that looks beyond it."""

import os
import secrets
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import hf_ner


@pytest.fixture(scope="session")
def watch_folder(tmp_path_factory):
    """Where watched/sitecustomize.py records the workers."""
    return tmp_path_factory.mktemp("watch")


@contextmanager
def environment(watch_folder, **variables):
    """For the processes that start within the block. Unchecked, each worker would take three threads."""
    paths = os.pathsep.join(map(str, [Path(__file__).parent / "watched", Path(hf_ner.__file__).parents[1]]))
    own = {"PYTHONPATH": paths, "WATCH_FOLDER": str(watch_folder), "OMP_NUM_THREADS": "3"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (own | variables).items():
            patch.setenv(name, value)
        yield patch


@pytest.fixture(scope="session")
def local_ray(watch_folder):
    # These stay set: Ray reads the first for each dataset. The second means 127.0.0.1 alone, on any system.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()  # Ray would otherwise save one in the home folder.
    with environment(watch_folder, RAY_worker_register_timeout_seconds="300") as patch:
        import ray

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported earlier, and would listen widely."
        # Even with the dashboard and the statistics off, its process starts and asks the clouds' metadata services.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        # Nor are the autoscaler and the log monitor needed. On a busy machine they make Ray miss its start's deadline.
        for process in ("monitor", "log_monitor"):
            patch.setattr(f"ray._private.node.Node.start_{process}", lambda *_: None)
        detect = "ray._private.resource_and_label_spec.ResourceAndLabelSpec._get_current_node_accelerator"
        patch.setattr(detect, staticmethod(lambda *_: (None, 0)))
        # Each of the two workers takes a core, and reading and writing share the third.
        ray.init("local", num_cpus=3, num_gpus=0, include_dashboard=False, object_store_memory=500_000_000)
    yield ray
    ray.shutdown()


@pytest.fixture(scope="session")
def local_spark(watch_folder):
    from pyspark.sql import SparkSession

    settings = {
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # for a quick start
        "spark.sql.execution.arrow.maxRecordsPerBatch": 50,
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.warehouse.dir": str(watch_folder / "warehouse"),
    }
    local = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost", "PYSPARK_PYTHON": sys.executable}
    with environment(watch_folder, **local):
        # The second number is the attempts at a task, of which a cluster makes four and local mode one.
        spark = SparkSession.builder.master("local[2, 4]").config(map=settings).getOrCreate()
    yield spark
    spark.stop()
