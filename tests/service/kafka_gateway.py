"""Stands in front of a broker to drop a connection at a chosen request, or to look into a login."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

PRODUCE, SASL_HANDSHAKE, API_VERSIONS, END_TRANSACTION, SASL_AUTHENTICATE = 0, 17, 18, 26, 36


def receive(reader):
    return reader.read(int.from_bytes(reader.read(4)))


def framed(message):
    return len(message).to_bytes(4) + message


class Gateway(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.address = "{}:{}".format(*self.server_address)
        # These are asked with each request's API key. If one says so, the connection ends before the broker sees
        # the request, or before the client sees the reply.
        self.drops = self.drops_reply = lambda api: False
        # This is given each SASL message of a client, and returns the one that the broker gets.
        self.on_login = lambda message: message
        self.lead_to(upstream)

    def lead_to(self, upstream):
        host, port = upstream.split(":")
        self.upstream = (host, int(port))

    def finish_request(self, client, client_address):
        with suppress(OSError), socket.create_connection(self.upstream) as broker:
            requests, replies = client.makefile("rb"), broker.makefile("rb")
            while request := receive(requests):
                api = int.from_bytes(request[:2])
                if self.drops(api):
                    break
                broker.sendall(framed(self.with_login(request) if api == SASL_AUTHENTICATE else request))
                reply = receive(replies)
                if not reply or self.drops_reply(api):
                    break
                client.sendall(framed(self.advertising_ourselves(reply)))
            # Closing with requests unread would reset the connection, and could lose replies on their way.
            client.shutdown(socket.SHUT_WR)
            requests.read()

    def with_login(self, request):
        """In the versions that librdkafka sends, the header ends with the client's id, and the message follows."""
        end = 10 + int.from_bytes(request[8:10])
        return request[:end] + framed(self.on_login(request[end + 4 :]))

    def advertising_ourselves(self, reply):
        theirs, ours = (host.encode() + port.to_bytes(4) for host, port in [self.upstream, self.server_address])
        return reply.replace(theirs, ours)


@contextmanager
def gateway(upstream):
    with Gateway(upstream) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.05]).start()
        try:
            yield listener
        finally:
            listener.shutdown()
