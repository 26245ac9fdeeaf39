"""More S3 servers. servers.py says what a server offers."""

import collections
import gzip
import hashlib
import hmac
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
    pattern = r"(AWS4|GOOG4)-HMAC-SHA256 Credential=[^/]+/(.+), ?SignedHeaders=(.+), ?Signature=(.+)"
    variant, scope, names, signature = re.fullmatch(pattern, exchange.fields["authorization"]).groups()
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

    A generation is the time of the object's version, so the side door makes new ones too.
    """

    def __init__(self, real):
        self.real, self.locks = real, collections.defaultdict(threading.Lock)

    def generation(self, exchange, key):
        bucket = exchange.path.split("/")[1]
        page = self.real.client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
        found = [item for item in page.get("Contents", []) if item["Key"] == key]
        if not found:
            return "0"
        # MinIO lists milliseconds, so the content tells writes within one apart.
        tag = int(found[0]["ETag"].strip('"')[:8], 16) % 1000
        return str(round(found[0]["LastModified"].timestamp() * 1000) * 1000 + tag)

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
        fields = {re.sub("^x-goog-", "x-amz-", name): text for name, text in exchange.fields.items()}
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

    def answer_for_object(self, exchange, expected):
        for key, generation in expected.items():
            if generation and generation != self.generation(exchange, key):
                return refusal(412, "PreconditionFailed")
        if exchange.command == "DELETE" and not exchange.query:
            if self.generation(exchange, exchange.key) == "0":
                return refusal(404, "NoSuchKey")
        status, fields, body = unpack_unless_accepted(exchange)
        if status in (200, 206) and (not exchange.query or makes_object(exchange)):
            fields["x-goog-generation"] = self.generation(exchange, exchange.key)
        return status, fields, body

    def __call__(self, exchange):
        answer = self.refuse(exchange)
        if not answer:
            expected = self.translate(exchange)
            with self.locks[exchange.key]:
                answer = self.answer_for_object(exchange, expected) if exchange.key else exchange.pass_on()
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
