"""Spark Structured Streaming, loading a folder of trips into a Delta table.

usage: spark.py JARS JOB SOURCE TABLE

`append` and `clean` load what is there, and exit. `latency` does as `append`, but watches until it is killed.
"""

import os
import sys
from pathlib import Path

from trips import IS_VALID, PARTITION_BY, column_types


def command(job: str, source: Path | str, table: Path | str) -> list[str | Path]:
    jars = os.environ.get("ALLUVIUM_DELTA_JARS")
    if not jars or not Path(jars).is_dir():
        raise SystemExit("Spark needs its Delta connector; run `source scripts/tools.sh && need_delta_spark` first")
    return [sys.executable, __file__, jars, job, source, table]


def settings(jars: Path, job: str, scratch: Path) -> dict[str, str]:
    # Spark brings its own versions of the connector's other libraries.
    class_path = [str(jar) for pattern in ["delta-*", "unitycatalog-*"] for jar in jars.glob(pattern)]
    cores = str(len(os.sched_getaffinity(0)))
    return {
        "spark.master": "local[*]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": ":".join(class_path),
        # Killed, Spark leaves its temporary files behind.
        "spark.driver.extraJavaOptions": f"-Djava.io.tmpdir={scratch}",
        # Deduplication keeps every id on the heap, which is 1g by default.
        "spark.driver.memory": "4g" if job == "clean" else "1g",
        "spark.ui.enabled": "false",
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        # The defaults of 200 and 50 tasks are meant for a cluster, and would only slow Spark down here.
        "spark.sql.shuffle.partitions": cores,
        "spark.databricks.delta.snapshotPartitions": cores,
    }


def load(jars: str, job: str, source: str, table: str) -> None:
    # The harness imports this module too, and must stay small.
    from pyspark.sql import SparkSession

    scratch = Path(table).parent
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", TMPDIR=str(scratch))
    session = SparkSession.Builder().config(map={**settings(Path(jars), job, scratch)}).getOrCreate()
    schema = ", ".join(f"{name} {kind}" for name, kind in column_types(typed=job == "clean").items())
    rows = session.readStream.csv(source, schema, header=True)
    if job == "clean":
        rows = rows.where(IS_VALID).dropDuplicates(["ride_id"])
    sink = rows.writeStream.option("checkpointLocation", f"{table}-checkpoint")
    if job != "latency":
        sink = sink.trigger(availableNow=True)
    sink.start(table, "delta", partitionBy=PARTITION_BY).awaitTermination()

    # The JVM exits when its input closes. Its memory counts towards our peak only if we wait for it.
    gateway = session.sparkContext._gateway
    assert gateway is not None
    session.stop()
    gateway.proc.communicate()


if __name__ == "__main__":
    load(*sys.argv[1:])
