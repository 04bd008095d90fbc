"""Starts real Spark, with its connectors for Delta, Kafka and Avro."""

from contextlib import contextmanager

import pytest


@contextmanager
def running_spark(folder, delta_jars, other_jars):
    from pyspark.sql import SparkSession

    # Spark brings its own versions of the connectors' other libraries.
    jars = [jar for pattern in ["delta-*", "unitycatalog-*"] for jar in delta_jars.glob(pattern)]
    jars += [jar for pattern in ["spark-*", "kafka-*", "commons-pool2-*"] for jar in other_jars.glob(pattern)]
    settings = {
        "spark.master": "local[1]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.driver.extraClassPath": ":".join(map(str, jars)),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        # The tests' tables are tiny, so tasks and generated code would cost more than they save.
        "spark.sql.shuffle.partitions": "1",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.codegen.wholeStage": "false",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        # Java takes the encoding of file names from the locale.
        patch.setenv("LC_ALL", "C.UTF-8")
        session = SparkSession.builder.config(map=settings).getOrCreate()
    with session:
        yield session
