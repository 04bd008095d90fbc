"""Another program acts on a table at the worst moment. A proxy holds Alluvium's request back meanwhile."""

import itertools
import json
import threading
from collections import Counter
from contextlib import contextmanager

import pyarrow
import pytest

from delta_log import clean_log, commits, live_files, orphans
from product import stream, summary
from s3 import faulty_proxy

MODES = ["update", "complete"]


def define(bucket, mode):
    steps = [{"dedup": {"keys": ["id"], "keep": "latest", "by": "version"}}]
    return stream(bucket.url("in"), bucket.url("table"), schema="id long, version long", steps=steps, output_mode=mode)


def load(alluvium, bucket, mode):
    """Leaves ids 1 and 2 in one file, and 3 in another unless the mode overwrites. Then a newer 1 arrives."""
    for name, records in [("a", "1,0\n2,0\n"), ("b", "3,0\n")]:
        bucket.write(f"in/{name}.csv", f"id,version\n{records}")
        alluvium.run(define(bucket, mode))
    bucket.write("in/c.csv", "id,version\n1,1\n")


@contextmanager
def interfering(minio, is_the_moment, act):
    """Yields the variables that send Alluvium through the proxy. Fails unless the moment came."""
    turn, acts = threading.Lock(), []

    def before(method, target):
        with turn:
            if "quarantine" not in target and is_the_moment(method, target):
                acts.append(act())

    with faulty_proxy(minio, before) as endpoint:
        yield {"AWS_ENDPOINT_URL": endpoint}
    assert acts


def only(nth, is_it):
    count = itertools.count()
    return lambda method, target: is_it(method, target) and next(count) == nth


def is_commit(method, target):
    return method == "PUT" and "_delta_log" in target


@pytest.mark.parametrize("mode", MODES)
def test_a_batch_that_replaces_rows_lands_beside_a_program_that_never_stops_appending(
    alluvium, bucket, minio_server, mode
):
    """The other commits during every reading of the log, up to 50 times."""
    load(alluvium, bucket, mode)
    keys = []

    def lists_the_log(method, target):
        is_published = bucket.table().transaction_version("alluvium:test") == 2
        return "start-after" in target and "_delta_log" in target and len(keys) < 50 and not is_published

    def append_another():
        keys.append(100 + len(keys))
        bucket.append(pyarrow.table({"id": keys[-1:], "version": [0]}))

    with interfering(minio_server, lists_the_log, append_another) as variables:
        alluvium.run(define(bucket, mode), **variables)

    assert len(keys) < 50
    kept = [(key, 0) for key in keys if mode == "update"]
    assert bucket.rows() == Counter([(1, 1), (2, 0), (3, 0), *kept])
    assert orphans(bucket) == set()


# What another program does as the batch commits, and the rows that an upsert must leave.
RIVALS = {
    "deletes": (lambda table: table.delete("id = 2"), [(1, 1), (3, 0)]),
    "compacts": (lambda table: table.optimize.compact(), [(1, 1), (2, 0), (3, 0)]),
    "gives another row the key": (lambda table: table.update({"id": "1"}, predicate="id = 3"), [(1, 1), (2, 0)]),
}


@pytest.mark.parametrize("rival", RIVALS)
def test_an_upsert_looks_for_its_rows_again_after_a_rival_has_changed_some(alluvium, bucket, minio_server, rival):
    load(alluvium, bucket, "update")
    act, expected = RIVALS[rival]

    with interfering(minio_server, only(0, is_commit), lambda: act(bucket.table())) as variables:
        alluvium.run(define(bucket, "update"), **variables)

    assert bucket.rows() == Counter(expected)


@pytest.mark.parametrize("rival", RIVALS)
def test_an_overwrite_removes_exactly_the_files_that_a_rival_has_left(alluvium, bucket, minio_server, rival):
    load(alluvium, bucket, "complete")
    bucket.append(pyarrow.table({"id": [100], "version": [0]}))

    def act():
        RIVALS[rival][0](bucket.table())
        left.update(live_files(bucket))

    left = set()
    with interfering(minio_server, only(0, is_commit), act) as variables:
        alluvium.run(define(bucket, "complete"), **variables)

    assert bucket.rows() == Counter([(1, 1), (2, 0), (3, 0)])
    last = map(json.loads, bucket.read(f"table/_delta_log/{commits(bucket)[-1]:020}.json").splitlines())
    assert sorted(action["remove"]["path"] for action in last if "remove" in action) == sorted(left)


def run(alluvium, definition, variables):
    return summary(alluvium.attempt(definition, **variables))["rows_read"]


def verify(alluvium, definition, variables):
    result = alluvium("verify", alluvium.save(definition), "--json", **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)["tables"][0]["rows_found"]


def query(alluvium, definition, variables):
    result = alluvium("sql", alluvium.save(definition), "select sum(id) from output", "--format", "csv", **variables)
    assert result.returncode == 0, result.stderr
    return int(result.stdout.split()[-1])


@pytest.mark.parametrize(("command", "expected"), [(run, 1), (verify, 3), (query, 6)])
def test_the_log_may_be_cleaned_at_any_reading_of_it(alluvium, bucket, minio_server, command, expected):
    load(alluvium, bucket, "complete")
    before, definition = {name: bucket.read(name) for name in bucket.names()}, define(bucket, "complete")

    def reads_a_commit(method, target):
        return method == "GET" and target.endswith(f"table/_delta_log/{1:020}.json")

    def clean_at_the_nth_reading():
        if next(readings) == nth:
            clean_log(bucket)

    # The number of readings differs from run to run, so the loop ends with the first run that has no nth one.
    for nth in itertools.count():
        readings = itertools.count()
        for name in set(bucket.names()) - set(before):
            bucket.files.delete_file(f"{bucket.root}/{name}")
        for name, content in before.items():
            if not name.startswith("in/"):
                bucket.write(name, content)

        with interfering(minio_server, reads_a_commit, clean_at_the_nth_reading) as variables:
            assert command(alluvium, definition, variables) == expected, nth

        if next(readings) <= nth:
            break
        assert commits(bucket)[0] > 1


def test_verify_does_not_take_files_that_are_vacuumed_meanwhile_for_lost(alluvium, bucket, minio_server):
    load(alluvium, bucket, "update")

    def compact_and_vacuum():
        bucket.table().optimize.compact()
        assert bucket.table().vacuum(0, dry_run=False, enforce_retention_duration=False)

    with interfering(minio_server, only(0, lambda _, target: "/part-" in target), compact_and_vacuum) as variables:
        assert verify(alluvium, define(bucket, "update"), variables) == 3
