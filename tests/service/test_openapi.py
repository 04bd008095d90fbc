"""The API keeps to its own description, whatever it is sent."""

import subprocess

from processes import PATIENCE
from product import stream

# A schema cannot say which SQL, paths or patterns are valid, so a request that fits it may rightly be refused.
CHECKS = ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]

# Random names give only 404s, so the second pass aims at a stream that exists, and spares it.
KNOWN_STREAM = """
[parameters]
"path.name" = "test"

[[operations]]
include-method = ["DELETE", "PUT"]
enabled = false
"""


def assert_conforms(daemon, folder, settings):
    (folder / "schemathesis.toml").write_text(settings)
    command = ["schemathesis", "run", f"{daemon.url}/openapi.json", *CHECKS]
    command += ["--max-examples", "25", "--seed", "1", "--no-color", "--suppress-health-check", "all"]

    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=5 * PATIENCE)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "panicked" not in daemon.log.read_text()


def test_schemathesis_finds_no_fault_in_an_empty_daemon(alluvium, tmp_path):
    with alluvium.serve() as daemon:
        assert_conforms(daemon, tmp_path, "")


def test_schemathesis_finds_no_fault_around_a_stream_with_data(alluvium, tmp_path):
    with alluvium.serve() as daemon:
        (daemon.home / "in").mkdir()
        (daemon.home / "in/a.csv").write_text("id,note\n1,x\n2,y,z\n")
        daemon.create(stream(daemon.home / "in", daemon.home / "table"))
        assert daemon.final_status("test")["state"] == "finished"

        assert_conforms(daemon, tmp_path, KNOWN_STREAM)
