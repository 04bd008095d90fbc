"""What a new process reads from a bucket follows the size of its batch, and not that of the state or the table."""

from collections import Counter
from urllib.parse import unquote, urlsplit

from delta_log import live_files, names_in
from product import stream
from s3 import proxy
from spark_tables import UPSERT, assert_verifies

STATE = "table/_alluvium/test/state"
FIRST = {"steps": [{"dedup": {"keys": ["id"]}}]}


def deliver(store, number, keys, version=1):
    store.write(f"in/{number:03}.csv", "id,version\n" + "".join(f"{key},{version}\n" for key in keys))


def define(store, **settings):
    files, sink = {"max_files_per_trigger": 1}, {"compact": False}
    return stream(
        store.url("in"), store.url("table"), files=files, sink=sink, schema="id long, version int", **settings
    )


def run_and_record(alluvium, minio_server, bucket, definition):
    """Returns the run's totals, and how many bytes it read of each object."""
    reads = []

    def respond(request, forward):
        reply = forward(request)
        if request.method == "GET":
            name = unquote(urlsplit(request.target).path).removeprefix(f"/{bucket.root}/")
            reads.append(Counter({name: len(reply.content)}))
        return reply

    with proxy(minio_server, respond) as endpoint:
        return alluvium.run(definition, AWS_ENDPOINT_URL=endpoint), sum(reads, Counter())


def test_a_small_batch_reads_a_small_share_of_a_large_state(alluvium, minio_server, bucket):
    definition, keys = define(bucket, **FIRST), 1_000_000
    deliver(bucket, 0, range(keys))
    alluvium.run(definition)
    stored = sum(len(bucket.read(f"{STATE}/{name}")) for name in names_in(bucket, STATE))
    deliver(bucket, 1, [*range(0, keys, keys // 20), *range(keys, keys + 80)])

    totals, reads = run_and_record(alluvium, minio_server, bucket, definition)

    assert (totals["rows_duplicate"], totals["rows_written"]) == (20, 80)
    read = sum(size for name, size in reads.items() if name.startswith(STATE))
    print(f"{read} of {stored} bytes were read")
    assert 0 < read < stored / 5


def test_an_upsert_reads_only_the_files_that_hold_its_keys(alluvium, minio_server, bucket):
    """The keys of all files are interleaved, so their statistics rule none of them out."""
    definition, files = define(bucket, **UPSERT), []
    for batch in range(4):
        deliver(bucket, batch, range(batch, 1000, 5))
        alluvium.run(definition)
        files.append(live_files(bucket).difference(*files))

    def data_files_read():
        _, reads = run_and_record(alluvium, minio_server, bucket, definition)
        return {name.removeprefix("table/") for name in reads if name.startswith("table/part-")}

    # A process that starts reads the footer of the newest file, to learn the table's codec.
    deliver(bucket, 4, range(4, 1000, 5))
    assert data_files_read() == files[3]
    newest = live_files(bucket).difference(*files)
    deliver(bucket, 5, [502], version=2)
    assert data_files_read() == files[2] | newest

    assert bucket.rows() == Counter((key, 2 if key == 502 else 1) for key in range(1000))
    assert_verifies(alluvium, definition)


def test_runs_are_merged_and_the_outdated_ones_deleted(alluvium, disk):
    definition, batches = define(disk, **FIRST), 60
    for batch in range(batches):
        deliver(disk, batch, range(10 * batch, 10 * batch + 10))
    alluvium.run(definition)
    deliver(disk, batches, range(10 * batches + 1), version=2)

    totals = alluvium.run(definition)

    assert (totals["rows_duplicate"], totals["rows_written"]) == (10 * batches, 1)
    assert {name.rpartition(".")[2] for name in names_in(disk, STATE)} == {"v2"}
    assert len(names_in(disk, STATE)) < batches / 2
    assert_verifies(alluvium, definition)
