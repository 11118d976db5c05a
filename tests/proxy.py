"""A proxy on loopback that fails on request, as networks and gateways do."""

import socket
import socketserver
import threading
from collections import deque, namedtuple
from contextlib import contextmanager, suppress
from http.client import parse_headers

Request = namedtuple("Request", ["method", "target", "headers", "body"])

_PAGE = b"HTTP/1.0 %d Status\r\nRetry-After: 0\r\nContent-Type: text/html\r\n\r\n<p>Not the server"


class _Handler(socketserver.StreamRequestHandler):
    """One request for each connection."""

    def handle(self):
        if not (line := self.rfile.readline()):
            return
        headers = parse_headers(self.rfile)
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(*line.decode().split()[:2], headers, body)
        self.server.requests.append(request)
        faults = self.server.faults
        is_due = faults and self.server.affects(request)
        if isinstance(fault := faults.popleft() if is_due else None, int):
            self.wfile.write(_PAGE % fault)
            return
        headers.replace_header("Connection", "close")
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items()) + "\r\n"
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as server:
            if fault == "cut request":
                server.sendall(line + head.encode() + body[: len(body) // 2])
                return
            server.sendall(line + head.encode() + body)
            with suppress(ConnectionError):
                while reply := server.recv(1 << 16):
                    if fault == "cut reply":
                        self.wfile.write(reply[:-5])
                        return
                    if fault != "lose reply":
                        self.wfile.write(reply)


class Proxy(socketserver.ThreadingTCPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.port = upstream, self.server_address[1]
        self.requests, self.faults = [], deque()

    def fail(self, *faults, when=lambda request: True):
        """Each is a status, "cut request", "cut reply", "lose reply", or None to let one pass."""
        self.requests.clear()
        self.faults, self.affects = deque(faults), when


@contextmanager
def flaky(upstream):
    with Proxy(upstream) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


@contextmanager
def closed_port():
    """It is ours, so nothing else can be listening there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
