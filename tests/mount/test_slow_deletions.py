"""Object stores on which a batch of deletions takes a request for each key."""

import os
import time

import pytest

from http_relay import Relay
from mounts import published, stagefs
from test_azure import Cloud

NAMES = [f"dir/{letter}" for letter in "abcd"]


@pytest.mark.only("gcs", "azure", "rclone-s3")
def test_an_outside_write_during_a_slow_batch_stays(new_mount, store, kind):
    """On rclone, the slow requests are the looks at the parent, before any key is deleted."""
    answer = Cloud(store) if kind == "azure" else getattr(store, "model", lambda exchange: None)
    method, endings = ("HEAD", "/dir") if kind == "rclone-s3" else ("DELETE", tuple(NAMES))
    pending = []

    def overwrite_all(exchange):
        if pending and exchange.command == method and exchange.path.endswith(endings):
            while pending:
                store.put(pending.pop(), b"theirs")
            time.sleep(1.1)
        return answer(exchange)

    for name in NAMES:
        store.put(name, b"old")
    with Relay(store, overwrite_all) as relay:
        mount = new_mount("refresh=3600", "connections=1", on=relay.store, faulty=True)
        mount.start().hold()
        for name in NAMES:
            os.unlink(mount.path / name)
        pending += NAMES
        stagefs("sync", mount.path, "--timeout", 30)
        mount.kill()
    assert list(published(store).values()) == [b"theirs"] * (len(NAMES) - (method == "DELETE"))
