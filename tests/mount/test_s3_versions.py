"""A bucket with versions keeps those of files and records, and none of temporary objects."""

import json
import os
import random

import pytest

from http_relay import Relay
from mounts import MIB, published, stagefs, write

pytestmark = pytest.mark.only("s3")
STAGE = ".stagefs/stage/"
DENIED = b"<Error><Code>AccessDenied</Code><Message>no right</Message></Error>"


def set_versioning(store, status):
    configuration = {"Status": status}
    store.client.put_bucket_versioning(Bucket=store.bucket, VersioningConfiguration=configuration)


def entries(store, prefix=""):
    """The key of each version and each delete marker."""
    pages = store.client.get_paginator("list_object_versions")
    return sorted(
        entry["Key"]
        for page in pages.paginate(Bucket=store.bucket, Prefix=prefix)
        for entry in page.get("Versions", []) + page.get("DeleteMarkers", [])
    )


def doctor_on_versions(store):
    done = stagefs("doctor", store.url, "-o", ",".join(store.options), env=store.env)
    assert done.returncode == 0, done.stdout
    (line,) = [line for line in done.stdout.splitlines() if " versions " in line]
    return line


def test_only_temporary_objects_lose_their_versions(new_mount, store):
    mount = new_mount("cache_size=4M").start()
    set_versioning(store, "Enabled")
    large = random.randbytes(9 * MIB)
    write(mount.path, {"spilled": large, "small": b"1", "gone": b"2", f"d/{STAGE}a": b"3"})
    mount.sync()
    write(mount.path, {"small": b"new", "staged": large[:MIB]})
    for name in "gone", f"d/{STAGE}a":
        os.unlink(mount.path / name)
    mount.sync()
    assert entries(store, STAGE) == [] and store.get("spilled") == large
    assert stagefs("gc", mount.path, "--history", "0s").returncode == 0
    kept = entries(store)
    for key, count in {"spilled": 1, "small": 2, "gone": 2, f"d/{STAGE}a": 2}.items():
        assert kept.count(key) == count
    assert kept.count(".stagefs/log/000000000001/record.jsonl") >= 2
    assert "lifecycle" not in doctor_on_versions(store)

    set_versioning(store, "Suspended")
    write(mount.path, {"later": b"4", "staged later": large[:MIB]})
    mount.sync()
    assert entries(store, STAGE) == []


@pytest.mark.parametrize("refused", ["listing", "deletion"])
def test_a_key_that_may_not_delete_versions(stack, new_mount, store, refused):
    refusals, has_right = [], False

    def refuse(exchange):
        lists = "versions=" in exchange.path
        if not has_right and (lists if refused == "listing" else b"<VersionId>" in exchange.body):
            refusals.append(exchange.path)
            return 403, {}, DENIED
        if lists:  # so that a key's entries span pages
            exchange.path += "&max-keys=7"

    set_versioning(store, "Enabled")
    store.put(STAGE + "kept-theirs", b"only they delete it")
    store.delete(STAGE + "kept-theirs")
    relay = stack.enter_context(Relay(store, refuse))
    mount = new_mount(on=relay.store).start()
    refusals.clear()
    files = {"a": b"1", "b": bytes(MIB)}
    write(mount.path, files)
    mount.sync()
    assert published(store) == files and mount.status()["notices"] == [] and refusals == []
    assert [key for key in store.keys() if key.startswith(STAGE)] == []

    advice = doctor_on_versions(relay.store)
    rules = json.loads(advice[advice.index("{") :])
    assert STAGE in [rule["Filter"]["Prefix"] for rule in rules["Rules"]]
    store.client.put_bucket_lifecycle_configuration(
        Bucket=store.bucket, LifecycleConfiguration=rules
    )

    has_right = True
    assert len(entries(store, STAGE)) > 20 and stagefs("gc", mount.path).returncode == 0
    assert entries(store, STAGE) == [STAGE + "kept-theirs"] * 2
