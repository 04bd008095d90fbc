"""A definition as its author wrote it: the stored text, the secrets in it, and the line and column of a mistake."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from processes import PATIENCE, http, wait_for
from replicas import ids, running_replicas

YAML, JSON = {"Content-Type": "application/yaml"}, {"Content-Type": "application/json"}

TEXT = """\
# Orders from the café — "naïve" ✓
name: test

source:
  files: {path: ROOT/in,   poll_interval: 100ms}   # The partner's folder.
schema: id int
steps:
  - derive:
      total: id * 2
      "2024": total + 1
sinks:
  - delta: {path: ROOT/table}
"""


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self.send_response_only(204)
        self.end_headers()


@pytest.fixture
def hooks():
    """Two web servers, which note the path and the credentials of each request."""
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Receiver) for _ in range(2)]
    for server in servers:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield servers
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def daemon(alluvium, disk, hooks):
    disk.write("in/1.csv", "id\n1\n")
    allowed = ",".join([disk.root, *(hook.url for hook in hooks)])
    with running_replicas(alluvium, disk, {"daemon": None}, ALLUVIUM_ALLOWED_LOCATIONS=allowed) as [daemon]:
        yield daemon


def put(daemon, text, name="test", headers=YAML):
    return daemon.request("PUT", f"/{name}", data=text.encode(), headers=headers)


def check(daemon, text):
    return http.post(f"{daemon.url}/v1/check", data=text.encode(), headers=YAML, timeout=PATIENCE)


def rebuild(daemon, text):
    return daemon.request("POST", "/test/rebuild", data=text.encode(), headers=YAML)


def shown(daemon):
    return daemon.get("/v1/streams/test").json()["text"]


def test_the_text_comes_back_as_it_was_sent_also_after_a_stop_and_a_restart(daemon, disk):
    text = TEXT.replace("ROOT", disk.root).replace("\n", "\r\n")

    assert put(daemon, text).json()["text"] == text

    daemon.await_status(rows_written=1)
    assert [list(row.items()) for row in disk.dicts()] == [[("id", 1), ("total", 2), ("2024", 3)]]
    daemon.post("/test/stop")
    daemon.restart()
    assert shown(daemon) == text
    assert daemon.statuses()["test"]["text"] is None


def test_the_text_follows_the_definition_that_is_in_effect(daemon, disk):
    text = TEXT.replace("ROOT", disk.root)
    put(daemon, text)
    daemon.await_status(rows_written=1)

    text += "# Only a comment is new.\n"
    assert put(daemon, text).status_code == 200
    assert shown(daemon) == text

    narrowed = text.replace("id int", "id short")
    assert put(daemon, narrowed).status_code == 409
    assert rebuild(daemon, narrowed.replace("id * 2", "ib * 2")).status_code == 422
    assert shown(daemon) == text

    assert rebuild(daemon, narrowed).status_code == 200
    assert shown(daemon) == narrowed


def test_a_rebuild_that_commits_as_its_daemon_dies_brings_its_text(daemon, disk):
    text = TEXT.replace("ROOT", disk.root)
    put(daemon, text)
    daemon.await_status(rows_written=1)
    daemon.variables["ALLUVIUM_CRASH_AT"] = "committed:1"
    daemon.restart()
    narrowed = text.replace("id int", "id short # Narrower.")

    with pytest.raises(OSError, match="Connection aborted"):
        rebuild(daemon, narrowed)

    del daemon.variables["ALLUVIUM_CRASH_AT"]
    daemon.restart()
    wait_for(lambda: shown(daemon) == narrowed, "the new text")


def hooked(disk, hook, secret="Bearer s3cr3t"):
    return f"""\
name: test
source: {{files: {{path: {disk.root}/in, poll_interval: 100ms}}}}
schema: id int
steps: [{{filter: id > 0}}]  # Keep this.
sinks:
  - delta: {{path: {disk.root}/table}}
  - http:
      url: {hook.url}/h00k?key=k3y
      headers:
        Authorization: {secret}
"""


def assert_hidden(text):
    assert not any(secret in text for secret in ["s3cr3t", "h00k", "k3y"]), text


SPELLINGS = {
    "plain": "Bearer s3cr3t  # The partner's token.",
    "quoted": "'Bearer s3cr3t'",
    "escaped": r'"Bearer\x20s3cr3\u0074"',
    "folded": ">-\n          Bearer\n          s3cr3t",
    "continued": "Bearer\n          s3cr3t",
    "aliased": "&token Bearer s3cr3t\n        X-Token: *token",
}


@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
def test_a_secret_is_hidden_however_it_is_written_and_need_not_be_typed_again(daemon, disk, hooks, spelling):
    created = put(daemon, hooked(disk, hooks[0], spelling))
    daemon.await_status(rows_written=1)

    text = shown(daemon)
    assert "s3cr3" not in created.text + text
    assert_hidden(text)
    assert set(yaml.safe_load(text)["sinks"][1]["http"]["headers"].values()) == {"_redacted_"}

    edited = put(daemon, text.replace("id > 0", "id > 2"))
    assert edited.status_code == 200, edited.text
    disk.write("in/2.csv", "id\n2\n3\n")
    wait_for(lambda: len(hooks[0].requests) > 1 and disk.rows() == ids([1, 3]), "the second file")
    assert set(hooks[0].requests) == {("/h00k?key=k3y", "Bearer s3cr3t")}
    assert_hidden(edited.text + daemon.log.read_text())


def test_only_the_secrets_are_replaced(daemon, disk, hooks):
    text = hooked(disk, hooks[0], "id  # As short as a column's name.")

    put(daemon, text)

    expected = text.replace("/h00k?key=k3y", "/_redacted_").replace("Authorization: id", "Authorization: _redacted_")
    assert shown(daemon).replace('"', "") == expected


def test_a_definition_in_json_stays_json(daemon, disk, hooks):
    definition = yaml.safe_load(hooked(disk, hooks[0]).replace("id > 0", "id > length('é😀') - 2"))

    text = put(daemon, json.dumps(definition, indent=4), headers=JSON).json()["text"]

    definition["sinks"][1]["http"] = {"url": f"{hooks[0].url}/_redacted_", "headers": {"Authorization": "_redacted_"}}
    # YAML has no surrogate pairs, so the daemon keeps such a character unescaped.
    assert text == json.dumps(definition, indent=4).replace(r"\ud83d\ude00", "😀")
    assert put(daemon, text, headers=JSON).status_code == 200


def test_a_new_secret_replaces_the_stored_one(daemon, disk, hooks):
    put(daemon, hooked(disk, hooks[0]))
    wait_for(lambda: hooks[0].requests, "the first file")
    definition = yaml.safe_load(shown(daemon))
    definition["sinks"][1]["http"]["headers"]["Authorization"] = "Bearer n3w"

    assert "n3w" not in daemon.put(definition).text

    disk.write("in/2.csv", "id\n2\n")
    wait_for(lambda: hooks[0].requests[-1] == ("/h00k?key=k3y", "Bearer n3w"), "the new secret")


def test_a_stored_secret_goes_to_no_other_address_header_or_stream(daemon, disk, hooks):
    put(daemon, hooked(disk, hooks[0]))
    daemon.await_status(rows_written=1)
    text = shown(daemon)
    assert check(daemon, text).status_code == 200

    for edit in [
        text.replace(hooks[0].url, hooks[1].url),
        text.replace(f"{hooks[0].url}/_redacted_", f"{hooks[1].url}/other"),
        text.replace("Authorization", "X-Other"),
    ]:
        for send in [put, check, rebuild]:
            reply = send(daemon, edit)
            assert reply.status_code == 422, reply.text
            assert "_redacted_" in reply.json()["detail"]
            assert_hidden(reply.text)
    copy = text.replace("name: test", "name: copy").replace("/table", "/copy")
    assert put(daemon, copy, "copy").status_code == 422
    assert hooks[1].requests == []
    assert shown(daemon) == text


def test_two_hooks_on_one_server_never_get_each_other_s_secrets(daemon, disk, hooks):
    definition = yaml.safe_load(hooked(disk, hooks[0]))
    definition["sinks"].append({"http": {"url": f"{hooks[0].url}/second", "headers": {"Authorization": "Bearer 2"}}})
    daemon.create(definition)
    wait_for(lambda: len(hooks[0].requests) == 2, "the first file")
    edit = yaml.safe_load(shown(daemon))
    assert daemon.put(edit).status_code == 200
    del edit["sinks"][1]

    reply = daemon.put(edit)

    # The two sinks look alike once their secrets are hidden, so nothing says which of them is left.
    assert reply.status_code == 422, reply.text


def test_two_hooks_on_one_server_cannot_change_places_while_their_secrets_are_hidden(daemon, disk, hooks):
    definition = yaml.safe_load(hooked(disk, hooks[0]))
    second = {"url": f"{hooks[0].url}/second", "headers": {"Authorization": "Bearer 2"}, "where": "id = 1"}
    definition["sinks"].append({"http": second})
    daemon.create(definition)
    wait_for(lambda: len(hooks[0].requests) == 2, "the first file")
    edit = yaml.safe_load(shown(daemon))
    edit["sinks"][2]["http"]["where"] = "id < 5"
    assert daemon.put(edit).status_code == 200
    edit["sinks"][1:] = edit["sinks"][:0:-1]

    moved = daemon.put(edit)
    edit["sinks"][1]["http"]["where"], edit["sinks"][2]["http"]["where"] = "id < 6", "id > 0"
    moved_and_edited = daemon.put(edit)

    for reply in [moved, moved_and_edited]:
        assert reply.status_code == 422, reply.text
        assert "_redacted_" in reply.json()["detail"]


def test_the_secrets_of_kafka_and_its_registry_are_kept_only_for_the_same_servers(alluvium, disk, hooks, broker):
    text = f"""\
source:
  kafka:
    bootstrap_servers: {broker.address}
    topics: [{broker.create_topic("orders")}]
    options: {{sasl.username: k3y, sasl.password: s3cr3t, client.id: shown}}
format: {{avro: {{registry: "{hooks[0].url.replace("//", "//k3y:h00k@")}"}}}}
sinks: [{{delta: {{path: {disk.root}/table}}}}]
"""
    other_broker = broker.address.replace("127.0.0.1", "localhost")
    allowed = ",".join([disk.root, broker.address, other_broker, *(hook.url for hook in hooks)])
    with running_replicas(alluvium, disk, {"daemon": None}, ALLUVIUM_ALLOWED_LOCATIONS=allowed) as [daemon]:
        created = put(daemon, text)
        assert created.status_code == 201, created.text
        assert_hidden(created.text)
        text = shown(daemon)
        assert "client.id: shown" in text

        assert put(daemon, text + "trigger: once\n").status_code == 200
        for edit in [
            text.replace(broker.address, f"{broker.address},{other_broker}"),
            text.replace(str(hooks[0].server_port), str(hooks[1].server_port)),
        ]:
            reply = put(daemon, edit)
            assert reply.status_code == 422, reply.text
            assert "_redacted_" in reply.json()["detail"]
        assert_hidden(daemon.log.read_text())


def test_a_file_of_the_daemon_shows_no_secret_from_its_environment(daemon, disk, hooks, tmp_path):
    (tmp_path / "streams").mkdir()
    (tmp_path / "streams/test.yaml").write_text(hooked(disk, hooks[0], "Bearer ${TOKEN}"))
    daemon.variables |= {"ALLUVIUM_STREAMS": str(tmp_path / "streams"), "TOKEN": "s3cr3t"}
    daemon.restart()

    status = daemon.await_status(rows_written=1)

    assert_hidden(json.dumps(status))


def test_a_file_that_was_applied_from_the_command_line_can_be_edited_as_text(alluvium, daemon, disk, tmp_path):
    (tmp_path / "test.yaml").write_text(TEXT.replace("ROOT", "${ROOT}"))

    result = alluvium("streams", "--url", daemon.url, "apply", "test.yaml", ROOT=disk.root)

    assert result.returncode == 0, result.stderr
    daemon.await_status(rows_written=1)
    assert put(daemon, shown(daemon).replace("id * 2", "id * 3")).status_code == 200
    disk.write("in/2.csv", "id\n2\n")
    daemon.await_status(rows_written=2)
    assert disk.rows() == Counter([(1, 2, 3), (2, 6, 7)])


SOUND = """\
# A comment, so that no line is the first by chance.
name: test
source:
  files:
    path: ROOT/in
    poll_interval: 1s

schema: id int
steps:
  - filter: id > 0
  - check:
      rules:
        - {rule: not_null, columns: [id]}
        - rule: range
          columns: [id]
          min: 0
  - derive: {"größe": id, twice: id * 2}
sinks:
  - delta:
      path: ROOT/table
      partition_by: [id]
trigger: available_now
"""

# Each has the sound text, the mistake, the start of `field`, and the text within which the column must lie.
MISTAKES = {
    "unknown key": ("poll_interval", "pol_interval", "source.files", "pol_interval: 1"),
    "bad duration": ("1s", "soon", "source.files.poll_interval", "poll_interval: s"),
    "unknown type": ("id int", "id integr", "schema", "schema: id i"),
    "unknown step": ("- filter", "- filtre", "steps[0]", "- filtre: i"),
    "bad expression": ("id > 0", "id >", "steps[0].filter", "- filter: id >"),
    "unknown rule": ("rule: range", "rule: rnage", "steps[1].check.rules[1]", "- rule: r"),
    "column of a rule": ("[id]}", "[ib]}", "steps[1].check.rules[0]", "- {rule: not_null, columns: [i"),
    "after wide letters": ("id * 2", "ib * 2", "steps[2].derive", "twice: i"),
    "column of a sink": ("by: [id]", "by: [ib]", "sinks[0].delta.partition_by", "partition_by: [i"),
    "unknown trigger": ("available_now", "sometimes", "trigger", "trigger: s"),
    "broken YAML": ("name: test", "name: test: 1", "", "name: test: "),
}


def assert_points_at(text, place, line, column):
    before = text[: text.index(place, text.index("\n"))].split("\n")
    assert (line, 0 < column - len(before[-1]) <= len(place)) == (len(before), True), (place, line, column)


def mistaken(disk):
    for sound, mistake, field, place in MISTAKES.values():
        assert SOUND.count(sound) == 1
        yield SOUND.replace(sound, mistake).replace("ROOT", disk.root), field, place


def test_a_problem_document_has_the_line_and_column_of_the_mistake(daemon, disk):
    def assert_located(send):
        for text, field, place in mistaken(disk):
            reply = send(daemon, text)
            problem = reply.json()
            assert reply.status_code == 422, problem
            assert problem.get("field", "").startswith(field), problem
            assert_points_at(text, place, problem["line"], problem["column"])

    assert_located(check)
    assert_located(put)
    assert put(daemon, SOUND.replace("ROOT", disk.root)).status_code == 201
    daemon.final_status("test")
    assert_located(rebuild)


def test_a_refusal_for_another_reason_has_its_line_too(daemon, disk, tmp_path):
    text = SOUND.replace("ROOT", disk.root)
    put(daemon, text)
    daemon.final_status("test")

    for edit, status, place in [
        (text.replace(f"{disk.root}/table", f"{tmp_path}/elsewhere"), 403, f"path: {tmp_path}/e"),
        (text.replace("id int", "id short"), 409, "schema: id s"),
    ]:
        problem = put(daemon, edit).json()
        assert problem["status"] == status
        assert_points_at(edit, place, problem["line"], problem["column"])


def test_lines_are_those_of_the_json_that_was_sent(daemon, disk):
    definition = yaml.safe_load(SOUND.replace("id * 2", "ib * 2").replace("ROOT", disk.root))
    text = json.dumps(definition, indent=2)

    problem = put(daemon, text, headers=JSON).json()

    assert_points_at(text, '"twice": "i', problem["line"], problem["column"])


def test_the_command_line_names_the_file_line_and_column(alluvium, disk, tmp_path):
    disk.write("in/1.csv", "id\n1\n")
    for text, field, place in mistaken(disk):
        (tmp_path / "orders.yaml").write_text(text)

        run, checked = alluvium("run", "orders.yaml", "--json"), alluvium("check", "orders.yaml")

        failure = json.loads(run.stdout.splitlines()[-1])
        assert_points_at(text, place, failure["line"], failure["column"])
        for result in [run, checked]:
            assert result.returncode == 2
            assert f"error: orders.yaml:{failure['line']}:{failure['column']}: {field}" in result.stderr


def test_lines_are_those_of_the_file_before_its_variables_are_expanded(alluvium, daemon, disk, tmp_path):
    text = SOUND.replace("ROOT", "${ROOT}").replace("id int", "${SCHEMA}").replace("id * 2", "ib * 2")
    (tmp_path / "orders.yaml").write_text(text)
    line = text[: text.index("twice")].count("\n") + 1

    for command in [["check"], ["streams", "--url", daemon.url, "apply"]]:
        result = alluvium(*command, "orders.yaml", ROOT=disk.root, SCHEMA="id int,\n  note string")

        assert result.returncode == 2
        assert f"error: orders.yaml:{line}:" in result.stderr
