"""gRPC and HTTP clients that stall where they are told to, which no real one will do on demand."""

import contextlib
import http.client
import itertools
import re
import select
import socket
import zlib

INFER = "/aotiserve.v1.Inference/Infer"
STREAM_INFER = "/inference.GRPCInferenceService/ModelStreamInfer"
REFLECTION = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
DATA, HEADERS, RESET, SETTINGS, WINDOW_UPDATE = 0, 1, 3, 4, 8
END_STREAM = ACK = 1
END_HEADERS = 4
LONGEST_FRAME = 16384
PATIENCE = 120


def number(value, size=4):
    return value.to_bytes(size, "big")


def framed(request, compress=False):
    body = zlib.compress(request) if compress else request
    return number(compress, 1) + number(len(body)) + body


class RawClient:
    """One connection, for one thread. It never makes room for more of a reply than `window`."""

    def __init__(self, address, window=65535, tls=None):
        host, port = address.rsplit(":", 1)
        self._socket = socket.create_connection((host, int(port)), PATIENCE)
        if tls:
            tls.set_alpn_protocols(["h2"])
            self._socket = tls.wrap_socket(self._socket, server_hostname=host)
        self._ids = itertools.count(1, 2)
        self._unread = b""
        self._first_room = None
        self._room = {0: 65535}
        self.ended = {}  # For each call that the server has ended, the headers that it ended with.
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._put(SETTINGS, 0, 0, number(4, 2) + number(window))
        while self._first_room is None:
            self.listen()
        if window > 65535:
            self._put(WINDOW_UPDATE, 0, 0, number(window - 65535))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._socket.close()

    def start(self, rpc):
        call = next(self._ids)
        headers = [
            *((":method", "POST"), (":scheme", "http"), (":authority", "test"), (":path", rpc)),
            *(("content-type", "application/grpc"), ("te", "trailers")),
            ("grpc-encoding", "deflate"),
        ]
        block = "".join(f"\0{len(name):c}{name}{len(text):c}{text}" for name, text in headers)
        self._put(HEADERS, END_HEADERS, call, block.encode())
        self._room[call] = self._first_room
        return call

    def send(self, call, data, last=False, patience=PATIENCE):
        """Gives whether all of `data` went out before the call ended or `patience` ran out."""
        sent = 0
        while sent < len(data) and call not in self.ended:
            size = min(len(data) - sent, LONGEST_FRAME, self._room[0], self._room[call])
            if size == 0 and not select.select([self._socket], [], [], patience)[0]:
                break
            if size == 0:
                self.listen()
                continue
            flags = END_STREAM if last and sent + size == len(data) else 0
            self._put(DATA, flags, call, data[sent : sent + size])
            sent += size
            self._room[0] -= size
            self._room[call] -= size
        return sent == len(data)

    def call(self, request):
        """Sends a whole request, and reads nothing."""
        self.send(call := self.start(INFER), framed(request), last=True)
        return call

    def why_ended(self, call):
        """Waits for the server to drop `call`, and gives the code and the message."""
        while call not in self.ended:
            self.listen()
        found = re.search(rb"grpc-status.(\d+).*grpc-message.(.*)", self.ended[call], re.DOTALL)
        return int(found[1]), found[2].decode()

    def listen(self):
        """Waits for the server's next bytes."""
        if not (data := self._socket.recv(1 << 20)):
            raise ConnectionResetError("the server has hung up")
        self._unread += data
        while len(self._unread) >= (end := 9 + int.from_bytes(self._unread[:3], "big")):
            frame, self._unread = self._unread[:end], self._unread[end:]
            self._take(frame[3], frame[4], int.from_bytes(frame[5:9], "big"), frame[9:])

    def _take(self, kind, flags, call, body):
        if kind == SETTINGS and not flags:
            settings = {body[at + 1]: body[at + 2 : at + 6] for at in range(0, len(body), 6)}
            self._first_room = int.from_bytes(settings[4], "big")
            self._put(SETTINGS, ACK, 0, b"")
        elif kind == WINDOW_UPDATE:
            self._room[call] += int.from_bytes(body, "big")
        elif kind == RESET or (kind == HEADERS and flags & END_STREAM):
            self.ended.setdefault(call, body)

    def _put(self, kind, flags, call, body):
        self._socket.sendall(number(len(body), 3) + bytes([kind, flags]) + number(call) + body)


@contextlib.contextmanager
def silent_connections(address, count):
    host, port = address.removeprefix("http://").removesuffix("/metrics").rsplit(":", 1)
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(socket.create_connection((host, int(port)), PATIENCE))
            for _ in range(count)
        ]


def http_head(path, length, **headers):
    lines = [f"POST {path} HTTP/1.1", "Host: test", f"Content-Length: {length}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


def http_post(path, body, **headers):
    return http_head(path, len(body), **headers) + body


def read_response(connection):
    """The status and the body of the next HTTP response on a socket."""
    with connection.makefile("rb", buffering=0) as stream:
        status = int(stream.readline().split()[1])
        length = int(http.client.parse_headers(stream).get("Content-Length", 0))
    return status, connection.recv(length, socket.MSG_WAITALL) if length else b""
