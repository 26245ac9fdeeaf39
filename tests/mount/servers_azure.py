"""Azurite, Microsoft's emulator of Azure Storage. servers.py says what a server offers."""

import base64
import collections
import email.utils
import hmac
import http.client
import itertools
import subprocess
import time
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode
from xml.etree import ElementTree

from servers import HOST, PASSWORD, USER, Server

ACCOUNT, VERSION = USER, "2021-12-02"
KEY = base64.b64encode(PASSWORD.encode() * 4).decode()
SIGNED_FIELDS = """content-encoding content-language content-length content-md5 content-type date
    if-modified-since if-match if-none-match if-unmodified-since range""".split()
NO_BODY = ("content-length", "0")
Reply = collections.namedtuple("Reply", "status fields body")


def signature(lines):
    digest = hmac.digest(base64.b64decode(KEY), "\n".join(lines).encode(), "sha256")
    return base64.b64encode(digest).decode()


def authorization(method, target, fields):
    path, _, query = target.partition("?")
    fields = {name: value for name, value in fields.items() if (name, value) != NO_BODY}
    lines = [method, *(fields.get(name, "") for name in SIGNED_FIELDS)]
    own = [name for name in fields if name.startswith("x-ms-")]
    own.sort(key=lambda name: name.replace("_", " "))
    lines += [f"{name}:{fields[name]}" for name in own]
    lines += [f"/{ACCOUNT}{path}", *(f"{name}:{value}" for name, value in sorted(parse_qsl(query)))]
    return f"SharedKey {ACCOUNT}:{signature(lines)}"


class Azurite(Server):
    name, has_objects = "azurite-blob", True

    def __init__(self, work_dir):
        self._prepare(self.name)
        self.work_dir = Path(work_dir)
        (self.work_dir / "data").mkdir(parents=True)
        self.options = [f"endpoint=http://{HOST}:{self.port}/{ACCOUNT}"]
        self.env = {"AZURE_STORAGE_KEY": KEY}
        self._server_env["AZURITE_ACCOUNTS"] = f"{ACCOUNT}:{KEY}"
        self._arguments = ["--disableTelemetry", "--silent", "--location", self.work_dir / "data"]
        self._arguments += ["--blobHost", HOST, "--blobPort", self.port]
        self._arguments += ["--blobKeepAliveTimeout", 600]
        self._numbers = itertools.count(1)
        self.start()
        try:
            self.fresh()
        except BaseException:
            self.close()
            raise

    def stop(self):
        """Azurite saves its index only every few seconds, and when it is asked to end."""
        if self.process and self.process.poll() is None:
            self.process.terminate()
            deadline = time.monotonic() + 30
            log = self.work_dir / "server.log"
            while time.monotonic() < deadline and not log.read_text().endswith("closed\n"):
                try:
                    self.process.wait(0.02)
                    break
                except subprocess.TimeoutExpired:
                    pass
        super().stop()

    def send(self, method, target, body=b"", fields=None):
        """Signs a request with the key, unless it has a SAS."""
        fields = {"x-ms-version": VERSION, **(fields or {}), "content-length": str(len(body))}
        if "sig=" not in target:
            fields["x-ms-date"] = email.utils.formatdate(usegmt=True)
            fields["authorization"] = authorization(method, target, fields)
        connection = http.client.HTTPConnection(HOST, self.port, timeout=60)
        try:
            connection.request(method, target, body, fields)
            reply = connection.getresponse()
            return Reply(reply.status, {k.lower(): v for k, v in reply.getheaders()}, reply.read())
        finally:
            connection.close()

    def call(self, method, key, body=b"", fields=None, **query):
        """For a key, or with None for the container. Only a missing blob may fail."""
        path = f"/{ACCOUNT}/{self.container}" + ("" if key is None else f"/{quote(key)}")
        target = f"{path}?{urlencode(query, quote_via=quote)}" if query else path
        reply = self.send(method, target, body, fields)
        assert reply.status < 300 or reply.fields["x-ms-error-code"] == "BlobNotFound", reply
        return reply

    def fresh(self):
        """Moves this object on to a new, empty container, and returns it."""
        self.container = f"volume-{next(self._numbers)}"
        self.call("PUT", None, restype="container")
        return self

    @property
    def url(self):
        return f"az://{ACCOUNT}/{self.container}"

    def sas(self, rights="rwdl", seconds=3600):
        """For the container."""
        end = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))
        lines = [rights, "", end, f"/blob/{ACCOUNT}/{self.container}", "", "", "", VERSION, "c"]
        fields = {"sv": VERSION, "sr": "c", "sp": rights, "se": end}
        return urlencode(fields | {"sig": signature(lines + [""] * 7)})

    def put(self, key, data, fields=None):
        self.call("PUT", key, data, {"x-ms-blob-type": "BlockBlob", **(fields or {})})

    def get(self, key):
        reply = self.call("GET", key)
        return reply.body if reply.status == 200 else None

    def delete(self, key):
        self.call("DELETE", key)

    def keys(self):
        found, more = [], {}
        while True:
            reply = self.call("GET", None, restype="container", comp="list", **more)
            page = ElementTree.fromstring(reply.body)
            found += [name.text for name in page.iterfind("Blobs/Blob/Name")]
            more = {"marker": page.findtext("NextMarker")}
            if not more["marker"]:
                return sorted(key for key in found if not key.endswith("/"))


KINDS = {"azure": Azurite}
