"""Stands between stagefs and a real HTTP server, and lets a test change what passes."""

import copy
import http.client
import http.server
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from servers import HOST, S3Server


class Signer(S3SigV4Auth):
    def payload(self, request):
        return request.context["claimed"]


def signed(real, command, path, fields):
    """The fields with a new signature, which claims the same hash of the body."""
    claimed = fields["x-amz-content-sha256"]
    old = "authorization", "x-amz-date", "x-amz-content-sha256"
    kept = {name: value for name, value in fields.items() if name not in old}
    request = AWSRequest(command, real.endpoint + path, kept)
    request.context["claimed"] = claimed
    Signer(Credentials(real.key_id, real.secret), "s3", real.region).add_auth(request)
    return dict(request.headers.items())


class Exchange(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.answer
        raise AttributeError(name)

    def log_message(self, *words):
        pass

    def pass_on(self):
        """Returns the real server's status, header fields and body."""
        real = self.server.real
        fields = self.fields | {"content-length": str(len(self.body))}
        if "destination" in fields:
            target = urlsplit(fields["destination"]).path
            fields["destination"] = f"http://{HOST}:{real.port}{target}"
        if isinstance(real, S3Server):
            fields = signed(real, self.command, self.path, fields)
        connection = http.client.HTTPConnection(HOST, real.port)
        try:
            connection.request(self.command, self.path, self.body, fields)
            reply = connection.getresponse()
            return reply.status, {k.lower(): v for k, v in reply.getheaders()}, reply.read()
        finally:
            connection.close()

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.fields = {name.lower(): value for name, value in self.headers.items()}
        path, _, query = self.path.partition("?")
        self.key = unquote(path[1:].partition("/")[2])  # below the bucket
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        source = self.fields.get("x-amz-copy-source") or self.fields.get("x-goog-copy-source", "")
        self.source = unquote(source[1:].partition("/")[2])
        for name in "host", "expect":
            self.fields.pop(name, None)
        status, fields, body = self.server.bend(self) or self.pass_on()
        fields.pop("transfer-encoding", None)
        if self.command != "HEAD" and fields.get("connection") != "close":
            fields["content-length"] = len(body)
        self.send_response_only(status)
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


class Relay(http.server.ThreadingHTTPServer):
    """bend(exchange) may change the request, and may return a reply. Mount `self.store`.

    A reply that closes its connection gets no length.
    """

    request_queue_size = 128

    def __init__(self, real, bend=lambda exchange: None):
        super().__init__((HOST, 0), Exchange)
        self.real, self.bend, self.store = real, bend, copy.copy(real)
        self.store.port = self.server_port
        if real.has_objects:
            self.store.options = [f"endpoint=http://{HOST}:{self.server_port}"]
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()
