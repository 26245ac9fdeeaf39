"""More S3 servers. servers.py says what a server offers."""

import gzip
import os
import time

from servers import HOST, S3Server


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


KINDS = {"rclone-s3": RcloneS3}
