"""A folder, bucket or container: tests put files in it, and read its tables back with other people's readers."""

import csv
import io
import os
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars
from deltalake import DeltaTable, write_deltalake
from pyarrow import fs


@dataclass
class Store:
    root: str
    files: fs.FileSystem
    scheme: str = ""
    options: dict = field(default_factory=dict)

    def url(self, name):
        return f"{self.scheme}{self.root}/{name}"

    def write(self, name, content):
        """Delivers a whole file, newer than those before it. Name files in order: S3 breaks ties by name."""
        path = f"{self.root}/{name}"
        if not self.scheme:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        with self.files.open_output_stream(path, compression=None) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        if not self.scheme:
            # An old file is not waited for, even if its last line is unterminated.
            os.utime(path, (time.time() - 3600,) * 2)

    def copy(self, paths, folder="in"):
        for path in paths:
            self.write(f"{folder}/{path.name}", path.read_bytes())

    def names(self):
        listing = self.files.get_file_info(fs.FileSelector(self.root, recursive=True))
        return sorted(entry.path.removeprefix(f"{self.root}/") for entry in listing if entry.is_file)

    def read(self, name):
        with self.files.open_input_stream(f"{self.root}/{name}", compression=None) as file:
            return file.read()

    def table(self, name="table"):
        return DeltaTable(self.url(name), storage_options=self.options)

    def rows(self, name="table", columns=None):
        """A table's rows as a multiset of tuples, read by delta-rs."""
        rows = self.table(name).to_pyarrow_table(columns=columns, engine="datafusion").to_pylist()
        return Counter(tuple(row.values()) for row in rows)

    def dicts(self, name="table"):
        """A table's rows, for where nested values cannot be counted."""
        return self.table(name).to_pyarrow_table(engine="datafusion").to_pylist()

    def types(self, name="table"):
        return {column.name: column.type.type for column in self.table(name).schema().fields}

    def scan(self, name="table"):
        return polars.scan_delta(self.url(name), storage_options=self.options or None)

    def append(self, data, name="table", **options):
        write_deltalake(self.url(name), data, mode="append", storage_options=self.options, **options)


def records(path, encoding="utf-8", **dialect):
    """A file's records as Python's csv module reads them."""
    return list(csv.reader(io.StringIO(path.read_bytes().decode(encoding), newline=""), **dialect))
