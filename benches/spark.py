"""Spark, loading trips into a Delta table.

usage: spark.py CLASS_PATH SCRATCH JOB SOURCE TABLE

`append` and `clean` stream what is in a folder, and exit. `latency` does as `append`, but watches until it is killed.
`upsert` applies a file of changes with MERGE, and `history` applies a day's snapshot to a table of versions.
`kafka_json` and `kafka_avro` stream what is in the topic of trips at the broker SOURCE, and exit.
"""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from messages import AVRO_FRAME, AVRO_SCHEMA, TOPIC
from peers import IS_NEWER, SAME_RIDE
from trips import COLUMNS, IS_VALID, PARTITION_BY, column_types

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from pyspark.sql.streaming.readwriter import DataStreamReader

FETCH_DELTA = "need_delta_spark"
FETCH_KAFKA = "need_spark_connectors"
# The version is that of the Hadoop inside PySpark.
FETCH_S3 = (
    "export ALLUVIUM_S3A_JARS=$tools/hadoop-aws/3.5.0"
    " && fetch_jars $ALLUVIUM_S3A_JARS org.apache.hadoop:hadoop-aws:3.5.0"
)
DAY_IN_PATH = r"trips_(?P<day>\d{4}-\d\d-\d\d)"


def jars(variable: str, connector: str, remedy: str, *patterns: str) -> list[str]:
    folder = os.environ.get(variable)
    if not folder or not Path(folder).is_dir():
        raise SystemExit(f"Spark needs its {connector} connector; run `source scripts/tools.sh && {remedy}` first")
    return [str(jar) for pattern in patterns for jar in Path(folder).glob(pattern)]


def class_path(in_bucket: bool, from_kafka: bool) -> str:
    # Spark brings its own versions of the connectors' other libraries.
    found = jars("ALLUVIUM_DELTA_JARS", "Delta", FETCH_DELTA, "delta-*", "unitycatalog-*")
    if in_bucket:
        found += jars("ALLUVIUM_S3A_JARS", "S3", FETCH_S3, "*.jar")
    if from_kafka:
        found += jars("ALLUVIUM_SPARK_JARS", "Kafka", FETCH_KAFKA, "spark-*", "kafka-*", "commons-pool2-*")
    return ":".join(found)


def command(job: str, source: str, table: str, scratch: Path) -> list[str | Path]:
    libraries = class_path(table.startswith("s3://"), job.startswith("kafka"))
    return [sys.executable, __file__, libraries, scratch, job, source, table]


def settings(libraries: str, job: str, scratch: Path) -> dict[str, str]:
    cores = str(len(os.sched_getaffinity(0)))
    return {
        "spark.master": "local[*]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": libraries,
        # Killed, Spark leaves its temporary files behind.
        "spark.driver.extraJavaOptions": f"-Djava.io.tmpdir={scratch}",
        # Deduplication keeps every id on the heap, which is 1g by default, and a MERGE sorts the table there.
        "spark.driver.memory": "4g" if job in ("clean", "upsert", "history") else "1g",
        "spark.ui.enabled": "false",
        "spark.hadoop.hadoop.tmp.dir": str(scratch),
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        # The defaults of 200 and 50 tasks are meant for a cluster, and would only slow Spark down here.
        "spark.sql.shuffle.partitions": cores,
        "spark.databricks.delta.snapshotPartitions": cores,
    }


def bucket_settings() -> dict[str, str]:
    return {
        "spark.hadoop.fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
        "spark.hadoop.fs.AbstractFileSystem.s3.impl": "org.apache.hadoop.fs.s3a.S3A",
        "spark.hadoop.fs.s3a.endpoint": os.environ["AWS_ENDPOINT_URL"],
        "spark.hadoop.fs.s3a.endpoint.region": os.environ["AWS_REGION"],
        "spark.hadoop.fs.s3a.path.style.access": "true",
        # With only this provider, Spark uses the keys of our MinIO and looks for no others.
        "spark.hadoop.fs.s3a.aws.credentials.provider": (
            "software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider"
        ),
    }


def upsert_merge(table: str) -> str:
    return (
        f"merge into delta.`{table}` target using source on {SAME_RIDE}"
        f" when matched and {IS_NEWER} then update set * when not matched then insert *"
    )


def history_merge(table: str, day: str) -> str:
    """The usual recipe offers a changed row twice: under its key to close its version, and under none to add one."""
    differs = " or ".join(f"not (target.{name} <=> source.{name})" for name in COLUMNS if name != "ride_id")
    names = ", ".join(COLUMNS)
    return f"""
        merge into delta.`{table}` target
        using (
            select ride_id as merge_key, * from source
            union all
            select null, source.* from source
            join delta.`{table}` target on {SAME_RIDE} and target._valid_to is null
            where {differs}
        ) source
        on target.ride_id = source.merge_key and target._valid_to is null
        when matched and ({differs}) then update set _valid_to = date '{day}'
        when not matched then insert ({names}, day, _valid_from) values ({names}, date '{day}', date '{day}')
        when not matched by source and target._valid_to is null then update set _valid_to = date '{day}'
    """


def decoded(reader: "DataStreamReader", job: str, address: str, schema: str) -> "DataFrame":
    """Spark has no client for a registry, so it is handed the schema, and skips the framing."""
    from pyspark.sql.avro.functions import from_avro
    from pyspark.sql.functions import expr, from_json

    if job == "kafka_avro":
        trip = from_avro(expr(f"substring(value, {len(AVRO_FRAME) + 1})"), AVRO_SCHEMA)
    else:
        trip = from_json(expr("string(value)"), schema)
    options = {"kafka.bootstrap.servers": address, "subscribe": TOPIC, "startingOffsets": "earliest"}
    return reader.format("kafka").options(**options).load().select(trip.alias("trip")).select("trip.*")


def load(libraries: str, scratch: str, job: str, source: str, table: str) -> None:
    # The harness imports this module too, and must stay small.
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", TMPDIR=scratch)
    config = settings(libraries, job, Path(scratch)) | (bucket_settings() if table.startswith("s3://") else {})
    session = SparkSession.Builder().config(map={**config}).getOrCreate()
    from_kafka = job.startswith("kafka")
    schema = ", ".join(f"{name} {kind}" for name, kind in column_types(typed=from_kafka or job == "clean").items())
    if job == "upsert":
        session.read.csv(source, schema, header=True).createTempView("source")
        session.sql(upsert_merge(table))
    elif job == "history":
        session.read.csv(source, schema, header=True).createTempView("source")
        session.sql(history_merge(table, re.findall(DAY_IN_PATH, source)[-1]))
    else:
        reader = session.readStream
        rows = decoded(reader, job, source, schema) if from_kafka else reader.csv(source, schema, header=True)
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
