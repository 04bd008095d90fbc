"""A MinIO that can be restarted, and a loopback proxy that makes it misbehave, or behave as other stores do."""

import hashlib
import hmac
import os
import secrets
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import boto3
from botocore.config import Config
from pyarrow import fs

from processes import PATIENCE, answers, free_address, http, server
from stores import Store

REGION = "us-east-1"


class Minio(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.address = folder, free_address()
        self.key, self.secret = f"key{secrets.token_hex(8)}", secrets.token_hex(20)
        self.url = f"http://{self.address}"
        self.variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": REGION,
        }
        self.restart()

    def restart(self):
        """Kills it if it runs."""
        self.close()
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.key,
            "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        command = ["minio", "server", "--address", self.address, self.folder / "data"]
        health = f"{self.url}/minio/health/cluster"
        self.enter_context(server(command, self.folder / "log", lambda: answers(health), env=environment))

    def new_bucket(self):
        client = fs.S3FileSystem(
            endpoint_override=self.url,
            access_key=self.key,
            secret_key=self.secret,
            region=REGION,
            allow_bucket_creation=True,
        )
        name = f"bucket-{secrets.token_hex(6)}"
        client.create_dir(name)
        return Store(name, client, "s3://", {**self.variables, "AWS_ALLOW_HTTP": "true"})

    def temporary_keys(self):
        """Keys with a session token, from MinIO's own STS."""
        session = boto3.Session(self.key, self.secret, region_name=REGION)
        sts = session.client("sts", endpoint_url=self.url, config=Config(proxies={}))
        return sts.assume_role(RoleArn="arn:aws:iam::123456789012:role/any", RoleSessionName="test")["Credentials"]

    def sign(self, method, target, more=None):
        """The headers of Signature Version 4. `target` is already escaped, with its query in order."""
        now, payload = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ"), "UNSIGNED-PAYLOAD"
        headers = {"host": self.address, "x-amz-content-sha256": payload, "x-amz-date": now}
        headers = dict(sorted((headers | (more or {})).items()))
        path, _, query = target.partition("?")
        names, scope = ";".join(headers), f"{now[:8]}/{REGION}/s3/aws4_request"
        request = "\n".join([method, path, query, *(":".join(pair) for pair in headers.items()), "", names, payload])
        text = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(request.encode()).hexdigest()])
        key = f"AWS4{self.secret}".encode()
        for part in [*scope.split("/"), text]:
            key = hmac.digest(key, part.encode(), "sha256")
        proof = f"Credential={self.key}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
        return headers | {"authorization": f"AWS4-HMAC-SHA256 {proof}"}

    def etag(self, bucket, name):
        target = f"/{bucket.root}/{name}"
        return http.head(self.url + target, headers=self.sign("HEAD", target), timeout=PATIENCE).headers.get("etag")


class Fault(Enum):
    REFUSE = auto()
    REFUSE_AFTER_DOING = auto()
    DROP_REQUEST = auto()
    DROP_REPLY = auto()
    IGNORE_CONDITION = auto()


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))


@dataclass
class Reply:
    status: int
    content: bytes = b""
    headers: dict = field(default_factory=dict)

    @classmethod
    def error(cls, status, code):
        return cls(status, f"<Error><Code>{code}</Code></Error>".encode())


def lowered(headers):
    return {name.lower(): value for name, value in headers.items()}


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.upstream = HTTPConnection(self.server.upstream.address, timeout=PATIENCE)
        try:
            super().handle()
        except (OSError, HTTPException):
            pass  # Either end may be killed at any time.
        finally:
            self.upstream.close()

    def relay(self):
        length = int(self.headers.get("content-length", 0))
        request = Request(self.command, self.path, lowered(self.headers), self.rfile.read(length))
        if len(request.body) == length and (reply := self.server.respond(request, self.forward)):
            self.answer(reply)
        else:
            self.close_connection = True

    def forward(self, request):
        self.upstream.request(request.method, request.target, request.body, request.headers)
        reply = self.upstream.getresponse()
        return Reply(reply.status, reply.read(), lowered(reply.headers))

    def answer(self, reply):
        self.send_response_only(reply.status)
        length = reply.headers.get("content-length", 0) if self.command == "HEAD" else len(reply.content)
        for name, value in (reply.headers | {"content-length": length}).items():
            if name != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.content)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = relay


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def proxy(upstream, respond):
    """Yields an endpoint. `respond` gets each Request and a function that forwards one to `upstream.address`.

    It gives a Reply, or None to drop the connection."""
    with Proxy(("127.0.0.1", 0), Relay) as listener:
        listener.upstream, listener.respond = upstream, respond
        threading.Thread(target=listener.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}"
        finally:
            listener.shutdown()


@dataclass
class Tap:
    """A proxy that keeps its requests. A test may replace `respond` at any time."""

    url: str = ""
    requests: list = field(default_factory=list)

    def respond(self, request, forward):
        return forward(request)

    @contextmanager
    def answering(self, respond):
        self.respond = respond
        try:
            yield
        finally:
            del self.respond

    def down(self):
        return self.answering(lambda request, forward: None)


@contextmanager
def tapped(upstream):
    tap = Tap()

    def respond(request, forward):
        tap.requests.append(request)
        return tap.respond(request, forward)

    with proxy(upstream, respond) as tap.url:
        yield tap


def faulty_proxy(minio, choose_fault):
    """Yields an endpoint. `choose_fault` gets each request's method and target, and gives a Fault or None."""

    def respond(request, forward):
        fault = choose_fault(request.method, request.target)
        if fault == Fault.IGNORE_CONDITION:
            # The condition is among the signed headers, so the request has to be signed again.
            request.headers = minio.sign(request.method, request.target)
        reply = None if fault in (Fault.REFUSE, Fault.DROP_REQUEST) else forward(request)
        if fault in (Fault.REFUSE, Fault.REFUSE_AFTER_DOING):
            return Reply.error(503, "SlowDown")
        return None if fault == Fault.DROP_REPLY else reply

    return proxy(minio, respond)
