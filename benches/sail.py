"""Sail, doing a peer's job through the Spark Connect client. It runs in the environment of requirements-sail.txt.

usage: sail.py JOB SOURCE TABLE
"""

import re
import sys
from typing import TYPE_CHECKING

from peers import JOBS
from spark import DAY_IN_PATH, history_merge, upsert_merge
from trips import IS_VALID

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def read(session: "SparkSession", name: str, source: str) -> "DataFrame":
    job = JOBS[name]
    schema = ", ".join(f"{column} {kind}" for column, kind in job.columns.items())
    if job.is_json:
        return session.read.json(source, schema)
    # With `multiLine`, Sail cannot share a file among its cores, so only the job that needs it has it.
    return session.read.csv(source, schema, header=True, escape='"', multiLine=name == "quoted")


def load(name: str, source: str, table: str) -> None:
    # The harness imports this module too, and has no Sail.
    from pysail.spark import SparkConnectServer  # type: ignore[import-not-found]
    from pyspark.sql import SparkSession

    # The server runs on threads of this process, so its time and memory count. Its telemetry is off by default.
    server = SparkConnectServer("127.0.0.1", port=0)
    server.start(background=True)
    _, port = server.listening_address
    session = SparkSession.Builder().remote(f"sc://127.0.0.1:{port}").getOrCreate()
    session.conf.set("spark.sql.session.timeZone", "UTC")
    if name in ("upsert", "history"):
        read(session, "upsert", source).createTempView("source")
        merge = upsert_merge(table) if name == "upsert" else history_merge(table, re.findall(DAY_IN_PATH, source)[-1])
        session.sql(merge).collect()
    else:
        rows = read(session, name, f"{source}/")
        if name == "clean":
            rows = rows.where(IS_VALID).dropDuplicates(["ride_id"])
        rows.write.save(table, "delta", "append", JOBS[name].partition_by or None)
    session.stop()
    server.stop()


if __name__ == "__main__":
    load(*sys.argv[1:])
