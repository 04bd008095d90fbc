"""Servers that live as long as a test needs them."""

import socket
import subprocess
import time
from contextlib import contextmanager

import requests

PATIENCE = 120

# Proxy settings must not carry loopback requests elsewhere.
http = requests.Session()
http.trust_env = False


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def answers(url):
    try:
        return http.get(url, timeout=PATIENCE).ok
    except requests.ConnectionError:
        return False


@contextmanager
def server(command, log, is_ready, **options):
    """Yields what `is_ready` returns, once that is true."""
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as process:

        def has_started():
            assert process.poll() is None, log.read_text()
            return is_ready()

        try:
            yield wait_for(has_started, command[0])
        finally:
            process.kill()
