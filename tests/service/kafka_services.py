"""The HTTP servers that stand beside a broker: a schema registry, and an OAuth token server."""

import base64
import io
import json
import re
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import fastavro


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.requests.append(self)
        status, answer = self.server.outage or self.server.answer(self)
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", self.server.content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def login(self):
        scheme, _, encoded = self.headers.get("Authorization", "").partition(" ")
        return tuple(base64.b64decode(encoded).decode().split(":", 1)) if scheme == "Basic" else None

    def log_message(self, *_):
        pass


class Service(ThreadingHTTPServer):
    content_type = "application/json"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = "http://{}:{}".format(*self.server_address)
        # While `outage` holds a status and a body, every request gets those.
        self.requests, self.outage = [], None


class SchemaRegistry(Service):
    """Answers `GET /schemas/ids/{id}` as the reference of Confluent's Schema Registry API describes it."""

    content_type = "application/vnd.schemaregistry.v1+json"

    def __init__(self):
        super().__init__()
        self.entries, self.login, self.prefix = {}, None, ""

    def answer(self, request):
        route = re.fullmatch(rf"{self.prefix}/schemas/ids/(-?\d+)", urlsplit(request.path).path)
        if self.login and request.login() != self.login:
            return 401, {"error_code": 401, "message": "Unauthorized"}
        if not route or request.command != "GET":
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        if entry := self.entries.get(int(route[1])):
            return 200, entry
        return 404, {"error_code": 40403, "message": f"Schema {route[1]} not found"}

    def register(self, schema, **details):
        """Returns the five bytes that Confluent's serializers put before a message."""
        number = 100_001 + len(self.entries)
        self.entries[number] = {"schema": schema if isinstance(schema, str) else json.dumps(schema), **details}
        return b"\0" + number.to_bytes(4)

    def serializer(self, schema):
        frame, parsed = self.register(schema), fastavro.parse_schema(schema)

        def serialize(record):
            body = io.BytesIO()
            fastavro.schemaless_writer(body, parsed, record)
            return frame + body.getvalue()

        return serialize


class TokenServer(Service):
    """Grants client credentials as RFC 6749 describes in section 4.4."""

    def __init__(self, issuer):
        super().__init__()
        self.issuer, self.seconds, self.tokens = issuer, 3600, []
        self.login = ("loader", secrets.token_hex(12))

    def answer(self, request):
        if (request.command, request.path) != ("POST", "/token"):
            return 404, {}
        if request.login() != self.login:
            return 401, {"error": "invalid_client"}
        if dict(parse_qsl(request.body)).get("grant_type") != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        self.tokens.append(self.issuer.token(self.seconds))
        return 200, {"access_token": self.tokens[-1], "token_type": "Bearer", "expires_in": self.seconds}


@contextmanager
def serving(service):
    with service:
        threading.Thread(target=service.serve_forever, args=[0.05]).start()
        try:
            yield service
        finally:
            service.shutdown()
