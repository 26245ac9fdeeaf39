"""More S3 servers. servers.py says what a server offers."""

import collections
import gzip
import hashlib
import hmac
import itertools
import os
import re
import threading
import time

from http_relay import Relay
from servers import HOST, Minio, S3Server


def refusal(status, code, message=""):
    return status, {}, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


def makes_object(exchange):
    return exchange.command == ("POST" if "uploadId" in exchange.query else "PUT")


def unpack_unless_accepted(exchange):
    """For a relay: what Google calls decompressive transcoding."""
    status, fields, body = exchange.pass_on()
    accepted = "gzip" in exchange.fields.get("accept-encoding", "")
    if fields.get("content-encoding") != "gzip" or accepted:
        return status, fields, body
    exchange.fields.pop("range", None)
    status, fields, body = exchange.pass_on()
    del fields["content-encoding"], fields["content-length"]
    return status, fields | {"connection": "close"}, gzip.decompress(body)


class OneWriteASecond:
    """For a relay: limits each key, as R2 and Google do."""

    def __init__(self, answer=lambda exchange: exchange.pass_on()):
        self.answer, self.free_at, self.refused = answer, {}, []

    def __call__(self, exchange):
        if makes_object(exchange) and time.monotonic() < self.free_at.get(exchange.key, 0):
            self.refused.append(exchange.key)
            return refusal(429, "SlowDown")
        reply = self.answer(exchange)
        if makes_object(exchange) and reply[0] == 200:
            self.free_at[exchange.key] = time.monotonic() + 1
        return reply


class RcloneS3(S3Server):
    """Serves a directory, and ignores all conditions. `files` is the bucket on the disk."""

    name = "rclone"

    def _configure(self):
        (self.work_dir / "data").mkdir()
        settings = {
            "addr": f"{HOST}:{self.port}",
            "auth-key": f"{self.key_id},{self.secret}",
            "config": os.devnull,
            "cache-dir": self.work_dir / "cache",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        return ["serve", "s3", self.work_dir / "data", *options]

    @property
    def files(self):
        return self.work_dir / "data" / self.bucket


def is_signed(exchange, secret):
    """Checks a signature of version 4, in Amazon's or in Google's variant."""
    pattern = r"(\w+)-HMAC-SHA256 Credential=[^/]+/(.+), ?SignedHeaders=(.+), ?Signature=(.+)"
    found = re.fullmatch(pattern, exchange.fields["authorization"])
    variant, scope, names, signature = found.groups()
    prefix, ending = {
        "AWS4": ("x-amz-", "/s3/aws4_request"),
        "GOOG4": ("x-goog-", "/storage/goog4_request"),
    }[variant]
    fields = exchange.fields | {"host": exchange.headers["host"]}
    extensions = {name for name in fields if name.startswith("x-")}
    if not scope.endswith(ending) or not extensions <= set(names.split(";")):
        return False
    path, _, query = exchange.path.partition("?")
    lines = "".join(f"{name}:{' '.join(fields[name].split())}\n" for name in names.split(";"))
    request = [exchange.command, path, query, lines, names, fields[f"{prefix}content-sha256"]]
    digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
    text = "\n".join([f"{variant}-HMAC-SHA256", fields[f"{prefix}date"], scope, digest])
    key = (variant + secret).encode()
    for message in *scope.split("/"), text:
        key = hmac.digest(key, message.encode(), "sha256")
    return key.hex() == signature


class GoogleModel:
    """For a relay in front of MinIO: the XML API of Cloud Storage, as Google documents it.

    A key gets a new generation with each write, and when the side door has changed its ETag.
    """

    def __init__(self, real):
        self.real, self.locks = real, collections.defaultdict(threading.Lock)
        self.generations, self.numbers = {}, itertools.count(1_700_000_000_000_000)

    def generation_for(self, key, etag, is_new=False):
        if is_new or self.generations.get(key, [None])[0] != etag:
            self.generations[key] = etag, str(next(self.numbers))
        return self.generations[key][1]

    def generation(self, key):
        try:
            etag = self.real.client.head_object(Bucket=self.real.bucket, Key=key)["ETag"]
        except self.real.client.exceptions.ClientError:
            return "0"
        return self.generation_for(key, etag)

    def refuse(self, exchange):
        families = {name.split("-")[1] for name in exchange.fields if name.startswith("x-")}
        if families >= {"amz", "goog"}:
            return refusal(400, "ExcessHeaderValues", "both x-amz and x-goog headers")
        if "accept-encoding" in exchange.fields:
            exchange.fields["accept-encoding"] += ",gzip(gfe)"
        if not is_signed(exchange, self.real.secret):
            return refusal(403, "SignatureDoesNotMatch")
        if any(name.startswith(("x-amz-checksum", "x-amz-sdk")) for name in exchange.fields):
            return refusal(400, "InvalidArgument")
        copies_part = any(name.endswith("copy-source-range") for name in exchange.fields)
        if "delete" in exchange.query or copies_part:
            return refusal(400, "NotImplemented")
        return None

    def translate(self, exchange):
        """Makes it a request for MinIO, and returns the generations that it expects, by key."""
        fields = {name.replace("x-goog-", "x-amz-"): text for name, text in exchange.fields.items()}
        if "x-goog-date" in exchange.fields:  # only the MD5 is documented as a check
            fields["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD"
        for name in "if-match", "if-none-match", "x-amz-if-generation-match":
            fields.pop(name, None)
        fields.pop("x-amz-copy-source-if-generation-match", None)
        expected = {
            exchange.key: exchange.fields.get("x-goog-if-generation-match"),
            exchange.source: exchange.fields.get("x-goog-copy-source-if-generation-match"),
        }
        exchange.fields = fields
        return {} if "uploadId" in exchange.query else expected

    def answer(self, exchange, expected):
        for key, generation in expected.items():
            if generation and generation != self.generation(key):
                return refusal(412, "PreconditionFailed")
        deletes = exchange.command == "DELETE" and not exchange.query
        if deletes and self.generation(exchange.key) == "0":
            return refusal(404, "NoSuchKey")
        status, fields, body = unpack_unless_accepted(exchange)
        if "etag" in fields and "partNumber" not in exchange.query:
            fields["x-goog-generation"] = self.generation_for(
                exchange.key, fields["etag"], makes_object(exchange)
            )
        return status, fields, body

    def __call__(self, exchange):
        with self.locks[exchange.key]:
            answer = self.refuse(exchange) or self.answer(exchange, self.translate(exchange))
        status, fields, body = answer
        fields = {name: text for name, text in fields.items() if not name.startswith("x-minio-")}
        return status, fields | {"server": "UploadServer", "x-guploader-uploadid": "model"}, body


class GoogleStorage(Minio):
    """Mounts go through `relay`, whose `bend` is the `model`. It has no limit on the rate."""

    def _set_up(self):
        self.model = GoogleModel(self)
        self.relay = Relay(self, self.model)
        self.options = self.relay.store.options

    def fresh(self):
        self.relay.bend = self.model
        return super().fresh()

    def close(self):
        if hasattr(self, "relay"):
            self.relay.__exit__()
        super().close()


KINDS = {"rclone-s3": RcloneS3, "gcs": GoogleStorage}
