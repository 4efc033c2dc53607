"""Servers on the loopback address that serve one video."""

import re
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress


@contextmanager
def serving(answer):
    """Calls `answer(request, send)` for each request. Gives `host:port`, and the requests."""
    requests = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append("")
            with suppress(ConnectionError):
                while request := b"".join(iter(lambda: self.rfile.readline().lstrip(), b"")):
                    requests.append(request.decode("latin-1"))
                    if not answer(requests[-1], self.wfile.write):
                        return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", requests
        finally:
            server.shutdown()


def http(data, sent=None, status="200 OK"):
    """Promises all of `data`, and hangs up after `sent` bytes."""

    def answer(request, send):
        send(f"HTTP/1.1 {status}\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data[:sent])

    return answer


def rtsp(h264, fps):
    """Plays raw H.264, with one slice a frame, over the connection that asks for it."""
    description = "v=0\r\ns=clip\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"

    def answer(request, send):
        method, sequence = request.split()[0], re.search(r"CSeq: \d+", request)[0]
        body = description if method == "DESCRIBE" else ""
        head = ["RTSP/1.0 200 OK", sequence, "Session: 1", f"Content-Length: {len(body)}"]
        if method == "SETUP":
            head.append("Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
        send("\r\n".join([*head, "", body]).encode())
        if method != "PLAY":
            return True
        frame = 0
        for number, unit in enumerate(re.split(b"\0?\0\0\1", h264)[1:]):
            is_picture = unit[0] & 31 in (1, 5)
            stamp = 1000 + frame * 90_000 // fps
            packet = struct.pack(">BBHII", 128, 96 + 128 * is_picture, number, stamp, 1) + unit
            send(b"$\0" + struct.pack(">H", len(packet)) + packet)
            frame += is_picture
        return False

    return answer
