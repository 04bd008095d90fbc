"""PostgreSQL, and what stands between it and a daemon: PgBouncer, and an address that can be moved to a standby."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from processes import PATIENCE, free_address, server


def unprivileged():
    """The arguments of `subprocess` for PostgreSQL and PgBouncer, which refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Postgres:
    def __init__(self, folder, primary=None):
        """Makes a new server, or a standby of `primary`."""
        self.folder, self.port = folder, int(free_address().split(":")[1])
        self.password = primary.password if primary else secrets.token_hex(12)
        if user := unprivileged():
            os.chown(folder, user["user"], user["group"])
        if primary:
            source = [f"--host={primary.folder}", f"--port={primary.port}"]
            self.run("pg_basebackup", *source, "--pgdata=data", "--checkpoint=fast", "--no-sync")
            self.follow(primary)
        else:
            # The server asks for no password, since a busy debug build can take longer over SCRAM than a query may.
            self.run("initdb", "--no-sync", "--encoding=UTF8", "--auth=trust")

    def run(self, *command):
        variables = {"PGDATA": "data", "PGHOST": str(self.folder), "PGPORT": str(self.port), "PATH": os.environ["PATH"]}
        result = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=PATIENCE, **unprivileged()
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def sql(self, *statements):
        commands = [f"--command={text}" for text in statements]
        return self.run("psql", "--set=ON_ERROR_STOP=1", "--tuples-only", "--no-align", *commands, "postgres").strip()

    def configure(self, **settings):
        """Takes effect at the next start."""
        with (self.folder / "data/postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def admit(self, *rules):
        """Replaces the rules for clients over TCP."""
        local = ["local all all trust", "local replication all trust"]
        (self.folder / "data/pg_hba.conf").write_text("".join(f"{rule}\n" for rule in [*local, *rules]))
        self.run("pg_ctl", "reload")

    def follow(self, primary):
        """Makes this server a read-only standby from its next start."""
        self.configure(primary_conninfo=f"host={primary.folder} port={primary.port}")
        self.run("touch", "data/standby.signal")

    def start(self):
        self.run("pg_ctl", "start", "--log=log", f"--options=-h 127.0.0.1 -k {self.folder} -F")

    def promote(self):
        self.run("pg_ctl", "promote")

    def shut_down(self):
        self.run("pg_ctl", "stop", "--mode=fast")

    def crash(self):
        self.run("pg_ctl", "stop", "--mode=immediate")

    def database(self):
        name = f"catalog_{secrets.token_hex(4)}"
        self.sql(f"create role {name}", f"create database {name} owner {name}")
        return name

    def login(self, database, user, port=None):
        """The URL for a new user who acts as the database's owner, and can be locked out alone."""
        self.sql(
            f"create user {user} password '{self.password}' in role {database}",
            f"alter user {user} set role {database}",
        )
        return f"postgres://{user}:{self.password}@127.0.0.1:{port or self.port}/{database}"


@contextmanager
def running_postgres(primary=None):
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        postgres = Postgres(Path(folder), primary)
        postgres.start()
        try:
            yield postgres
        finally:
            if (postgres.folder / "data/postmaster.pid").exists():
                postgres.crash()


@contextmanager
def pgbouncer(postgres, user, mode):
    """Yields the port of a pooler that is set up as docs/deploy.md says."""
    port, name = int(free_address().split(":")[1]), postgres.folder / f"pgbouncer-{user}"
    name.with_suffix(".users").write_text(f'"{user}" "{postgres.password}"\n')
    name.with_suffix(".ini").write_text(f"""
[databases]
* = host=127.0.0.1 port={postgres.port}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
; On a busy machine, a debug build can take longer over SCRAM than a query may.
auth_type = md5
auth_file = {name.with_suffix(".users")}
pool_mode = {mode}
ignore_startup_parameters = extra_float_digits
; By default a lone client gets the same server connection each time, which hides a reliance on the session.
server_round_robin = 1
""")
    command, log = [shutil.which("pgbouncer"), name.with_suffix(".ini")], name.with_suffix(".log")
    with server(command, log, lambda: "process up" in log.read_text(), **unprivileged()):
        yield port


class MovableAddress:
    """A port that leads to `target`. As with a name in DNS, a new target leaves open connections where they are."""

    def __init__(self, target):
        self.target, self.listener = target, socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.sockets, self.vanished = [self.listener], set()
        # While this is set, a connection falls silent once it has passed on a reply with these bytes.
        self.last_reply = None
        threading.Thread(target=self.accept, daemon=True).start()

    def vanish(self):
        """From now on the target's connections are silent, like those of a machine that has lost power."""
        self.vanished.add(self.target)

    def accept(self):
        with suppress(OSError):
            while True:
                client, target = self.listener.accept()[0], self.target
                self.sockets.append(client)
                if target not in self.vanished:
                    self.connect(client, target)

    def connect(self, client, target):
        try:
            upstream = socket.create_connection(("127.0.0.1", target.port))
        except ConnectionRefusedError:
            return client.close()
        self.sockets.append(upstream)
        for source, sink in [(client, upstream), (upstream, client)]:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.relay, args=[source, sink, target, source is upstream], daemon=True).start()

    def relay(self, source, sink, target, carries_replies):
        with suppress(OSError):
            while (data := source.recv(65536)) and target not in self.vanished:
                sink.sendall(data)
                if carries_replies and (last := self.last_reply) and last in data:
                    return
        if target not in self.vanished:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        for connection in self.sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
