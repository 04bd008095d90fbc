"""A Parquet source and a `files` sink on MinIO and Azurite."""

import io
import random

import pyarrow as pa
import pytest
from pyarrow import dataset, parquet

from product import stream


@pytest.mark.parametrize("kind", ["bucket", "container"])
def test_parquet_becomes_partitioned_files_once_despite_a_kill(alluvium, request, kind):
    store = request.getfixturevalue(kind)
    # Enough that does not compress for an upload in several parts.
    noise = random.Random(0)
    rows = [{"id": n, "blob": noise.randbytes(40_000), "kind": "x y" if n else "z/é"} for n in range(300)]
    content = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist(rows), content, row_group_size=100)
    store.write("in/a.parquet", content.getvalue())
    sinks = [{"files": {"path": store.url("out"), "partition_by": ["kind"]}}]
    definition = stream(store.url("in"), None, format={"parquet": {}}, sinks=sinks, checkpoint=store.url("progress"))

    alluvium.crash(definition, "committed", 0)
    alluvium.run(definition)

    assert alluvium.run(definition)["rows_read"] == 0
    written = dataset.dataset(f"{store.root}/out", filesystem=store.files, partitioning="hive")
    assert written.to_table().sort_by("id").to_pylist() == rows
