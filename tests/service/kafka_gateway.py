"""Stands in front of a broker: gives the mock TLS and SASL PLAIN, which it lacks, and drops connections."""

import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress

PRODUCE, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 0, 17, 18, 36
SASL_AUTHENTICATION_FAILED = 58


def self_signed(folder, name):
    """A certificate for 127.0.0.1 that is its own authority. Its key is beside it."""
    certificate = folder / f"{name}.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    command += ["-out", certificate, "-keyout", certificate.with_suffix(".key")]
    subprocess.run(command, check=True, capture_output=True)
    return certificate


def receive(reader):
    return reader.read(int.from_bytes(reader.read(4)))


def framed(message):
    return len(message).to_bytes(4) + message


def string(text):
    return len(text).to_bytes(2) + text


def offering_sasl(reply):
    """Adds to a reply to ApiVersions 0 to 2. The mock refuses later versions, and clients then fall back."""
    error, count = struct.unpack_from(">hi", reply, 4)
    if error:
        return reply
    return reply[:6] + struct.pack(">i6h", count + 2, SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0) + reply[10:]


class Gateway(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream, certificate, login):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.address = "{}:{}".format(*self.server_address)
        self.login, self.tls = login, None
        # Asked with each request's API key. If true, the connection ends and the broker never sees the request.
        self.drops = lambda api: False
        self.lead_to(upstream)
        if certificate:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(certificate, certificate.with_suffix(".key"))

    def lead_to(self, upstream):
        host, port = upstream.split(":")
        self.upstream = (host, int(port))

    def finish_request(self, request, client_address):
        with (
            suppress(OSError),
            self.tls.wrap_socket(request, server_side=True) if self.tls else request as client,
            socket.create_connection(self.upstream) as broker,
        ):
            self.relay(client, broker)

    def relay(self, client, broker):
        requests, replies = client.makefile("rb"), broker.makefile("rb")
        is_admitted = self.login is None
        while request := receive(requests):
            api, correlation = int.from_bytes(request[:2]), request[4:8]
            if self.drops(api):
                # Closing with requests unread would reset the connection, and could lose replies on their way.
                client.shutdown(socket.SHUT_WR)
                requests.read()
                return
            if api == SASL_HANDSHAKE:
                reply = correlation + struct.pack(">hi", 0, 1) + string(b"PLAIN")
            elif api == SASL_AUTHENTICATE:
                is_admitted = request.endswith("\0{}\0{}".format(*self.login).encode())
                error = 0 if is_admitted else SASL_AUTHENTICATION_FAILED
                reason = b"" if is_admitted else b"Authentication failed: Invalid username or password"
                reply = correlation + error.to_bytes(2) + string(reason) + framed(b"")
            elif is_admitted or api == API_VERSIONS:
                broker.sendall(framed(request))
                reply = receive(replies)
                is_offer = api == API_VERSIONS and self.login
                reply = offering_sasl(reply) if is_offer else self.advertising_ourselves(reply)
            else:
                return
            client.sendall(framed(reply))

    def advertising_ourselves(self, reply):
        theirs, ours = (host.encode() + port.to_bytes(4) for host, port in [self.upstream, self.server_address])
        return reply.replace(theirs, ours)


@contextmanager
def gateway(upstream, certificate=None, login=None):
    """`login` is the one user name and password that it admits."""
    with Gateway(upstream, certificate, login) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.05]).start()
        try:
            yield listener
        finally:
            listener.shutdown()
