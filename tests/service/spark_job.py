"""A Structured Streaming job of real Spark, and what it leaves behind when it fails."""

import json
import os
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

SCHEMA = "id long, price decimal(8,2), at timestamp, city string, day date"
COLUMNS = [column.split()[0] for column in SCHEMA.split(", ")]
CITIES = ["Oslo", "New York", "Zürich", "a/b 100%", None]
NAMES = ["plain {}.csv", "100% {}.csv", "a%20b {}.csv", "café {}.csv", "a+b#{}.csv", "{}.csv"]
FILES_PER_BATCH = 2
FAILED_BATCH = 12
FILES = (FAILED_BATCH + 2) * FILES_PER_BATCH


def rows_of(files):
    """The rows of the files with these numbers."""
    return [
        (key, Decimal(key) / 4, datetime(2024, 2, 29, 1, 2, key % 60, tzinfo=UTC), CITIES[key % 5], date(2024, 2, 29))
        for file in files
        for key in (2 * file, 2 * file + 1)
    ]


@dataclass
class SparkJob:
    """Loads the CSV files in `in` to the partitioned Parquet folder `table`."""

    folder: Path

    @property
    def checkpoint(self):
        return self.folder / "checkpoint"

    @property
    def query_id(self):
        return json.loads((self.checkpoint / "metadata").read_text())["id"]

    def file(self, number):
        return self.folder / "in" / NAMES[number % len(NAMES)].format(number)

    def deliver(self, number):
        path = self.file(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = rows_of([number])
        lines = [f"{key},{price},{at.isoformat()},{city or ''},{day}" for key, price, at, city, day in rows]
        path.write_text("\n".join([",".join(COLUMNS), *lines, ""]))
        os.utime(path, (time.time() - 3600 + number,) * 2)

    def run_until_it_fails(self, spark):
        """FAILED_BATCH is planned but not committed, and the files after it are never planned."""
        for number in range(FILES):
            self.deliver(number)
        poison = rows_of([FAILED_BATCH * FILES_PER_BATCH])[0][0]
        rows = spark.readStream.load(
            str(self.folder / "in"), "csv", SCHEMA, header=True, maxFilesPerTrigger=FILES_PER_BATCH
        )
        writer = rows.where(f"assert_true(id != {poison}, 'planned failure') is null").writeStream
        query = writer.trigger(availableNow=True).start(
            str(self.folder / "table"), "parquet", partitionBy=["city", "day"], checkpointLocation=str(self.checkpoint)
        )
        with pytest.raises(Exception, match="planned failure"):
            query.awaitTermination()

    def rewind(self, batch, *, is_in_sink=False):
        """Leaves the logs as if Spark had died in `batch`, before or after its sink took it."""
        kept = {
            "checkpoint/sources/0": batch,
            "checkpoint/offsets": batch,
            "table/_spark_metadata": batch if is_in_sink else batch - 1,
            "checkpoint/commits": batch - 1,
        }
        for log, last in kept.items():
            for path in (self.folder / log).iterdir():
                if int(path.name.lstrip(".").partition(".")[0]) > last:
                    path.unlink()
