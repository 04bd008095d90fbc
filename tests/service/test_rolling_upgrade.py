"""Replicas of the last release are replaced one by one. ALLUVIUM_OLD_BIN names a binary of that release."""

import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from databases import running_postgres
from processes import wait_for
from replicas import STREAMS, await_batches, running_replicas, under_load, watching

pytestmark = pytest.mark.skipif("ALLUVIUM_OLD_BIN" not in os.environ, reason="ALLUVIUM_OLD_BIN is not set")


@pytest.fixture
def replicas(alluvium, bucket):
    old = replace(alluvium, binary=Path(os.environ["ALLUVIUM_OLD_BIN"]).resolve())
    with running_postgres() as postgres:
        urls = dict.fromkeys(["first", "second", "third"], postgres.login(postgres.database(), "replicas"))
        with running_replicas(old, bucket, urls) as replicas:
            yield replicas


def upgrade(replica, alluvium):
    replica.shut_down()
    replica.binary = alluvium.binary
    replica.restart()


def states(replica):
    return {name: status["state"] for name, status in replica.statuses().items()}


def test_three_replicas_are_upgraded_in_turn_and_lose_and_double_nothing(alluvium, bucket, replicas):
    with under_load(replicas, bucket):
        await_batches(replicas[0])
        for replica in replicas:
            upgrade(replica, alluvium)

            wait_for(replica.running, "the new replica to be given a stream")
            await_batches(replica)
            for other in replicas:
                assert states(other).keys() == STREAMS.keys()
                assert "failed" not in states(other).values()


def test_a_stream_that_falls_back_to_an_old_replica_goes_on_once_that_is_upgraded(alluvium, bucket, replicas):
    first, *others = replicas
    with under_load(replicas, bucket):
        upgrade(first, alluvium)
        name = wait_for(first.running, "the new replica to be given a stream").pop()
        wait_for(lambda: f'stream{{name="{name}"}}: batch' in first.log.read_text(), "its first batch")
        first.shut_down()
        # The old release fails the stream if the stored format is newer, and otherwise runs it.
        taken = re.compile(rf'alluvium_stream_state\{{state="(running|failed)",stream="{name}"\}} 1')
        wait_for(lambda: any(taken.search(other.get("/metrics").text) for other in others), "an old replica to take it")
        first.restart()

        for replica in others:
            upgrade(replica, alluvium)

        wait_for(lambda: set(states(first).values()) == {"running"}, "all streams to run")
        await_batches(first)


def test_an_edit_on_an_old_replica_is_what_the_new_ones_show(alluvium, bucket, replicas):
    new, old, _ = replicas
    upgrade(new, alluvium)
    new.create(watching(bucket, steps=[{"filter": "id > 111"}]))

    assert old.put(watching(bucket, steps=[{"filter": "id > 222"}])).status_code == 200

    status = new.get("/v1/streams/test").text
    assert "id > 222" in status
    assert "id > 111" not in status
