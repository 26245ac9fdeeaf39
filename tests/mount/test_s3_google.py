"""Google Cloud Storage, as a model of its documentation: see servers_s3.py."""

import gzip
import os
import random

import pytest

import test_store_contract
from mounts import MIB, published, read, write
from servers_s3 import OneWriteASecond, makes_object, refusal
from test_s3_providers import sync_status
from test_store_contract import assert_fails, check_contract

client = test_store_contract.client
pytestmark = pytest.mark.only("gcs")


def intervene(store, is_due, action):
    """Runs the action once, when stagefs has looked and its request is on the way."""
    pending = [action]

    def bend(exchange):
        if pending and is_due(exchange):
            pending.pop()()
        return store.model(exchange)

    store.relay.bend = bend
    return pending


def writes(key):
    return lambda exchange: makes_object(exchange) and exchange.key == key


def test_contract(store, monkeypatch):
    monkeypatch.setitem(store.env, "STAGEFS_TEST_SKIP", "many_*")  # the pages are MinIO's
    check_contract(store)


@pytest.mark.parametrize("exists, size", [(False, 4), (True, 4), (False, MIB), (True, MIB)])
def test_an_outside_write_after_the_look_is_kept(new_mount, store, exists, size):
    if exists:
        store.put("f", b"old")
    mount = new_mount("refresh=3600").start()
    intervene(store, writes("f"), lambda: store.put("f", b"theirs"))
    write(mount.path, {"f": bytes(size)})
    assert sync_status(mount) == 3
    assert sorted(published(store).values()) == [bytes(size), b"theirs"]


def test_a_source_that_changes_after_the_look_is_not_copied(new_mount, store):
    store.put("f", b"old")
    mount = new_mount("refresh=3600").start()
    intervene(store, writes("g"), lambda: store.put("f", b"new"))
    os.rename(mount.path / "f", mount.path / "g")
    sync_status(mount)
    assert published(store) == {"f": b"new"}


def test_a_second_writer_is_stopped_by_the_record_itself(new_mount, store):
    first, second = new_mount("lease=1").start(), new_mount("lease=1")
    first.sync()

    def take_over():
        write(second.start("takeover").path, {"second": b"2"})
        second.sync()

    def is_record(exchange):
        assert not exchange.key.startswith(".stagefs/turn/")
        return makes_object(exchange) and exchange.key.endswith("record.jsonl")

    pending = intervene(store, is_record, take_over)
    write(first.path, {"first": b"1"})
    assert sync_status(first) != 0 and not pending
    assert read(second.cold().path) == published(store) == {"second": b"2"}


def test_stamps_are_the_etags_that_plain_s3_has(store, client):
    google, plain = client(store), client(store, options=[f"endpoint={store.endpoint}"])
    assert google("probe").kind == "ok"
    stamp = google("create f 9").text
    assert google("stat f").text == plain("stat f").text == google("copy f g 9").text == stamp
    assert google("list").text == plain("list").text


def test_ordinary_work_at_one_write_a_second(new_mount, store):
    packed = gzip.compress(b"text")
    store.client.put_object(Bucket=store.bucket, Key="d/gz", Body=packed, ContentEncoding="gzip")
    store.put("large", large := random.Random(1).randbytes(17 * MIB))
    store.relay.bend = OneWriteASecond(store.model)
    mount = new_mount().start()
    for text in b"monday", b"tuesday":
        write(mount.path, {"doc": text})
        mount.sync()
    os.rename(mount.path / "d", mount.path / "e")
    with open(mount.path / "large", "ab") as file:
        file.write(b"more")
    mount.sync()
    store.relay.bend = store.model
    expected = {"doc": b"tuesday", "e/gz": packed, "large": large + b"more"}
    assert read(mount.cold().path) == published(store) == expected


def test_a_conditional_put_is_checked_by_its_md5(store, client):
    def damage(exchange):
        exchange.body = exchange.body[::-1]
        return store.model(exchange)

    call = client(store)
    assert call("probe").kind == "ok"
    store.relay.bend = damage
    assert call("create f 9").kind == "damaged" and store.get("f") is None


def test_a_gateway_that_takes_only_amazons_requests(new_mount, store):
    def gateway(exchange):
        is_google = "x-goog-date" in exchange.fields
        return refusal(403, "AccessDenied") if is_google else store.model(exchange)

    store.relay.bend = gateway
    mount = new_mount().start()
    for text in b"monday", b"tuesday":
        write(mount.path, {"f": text, "large": text * MIB})
        mount.sync()
    assert published(store) == {"f": b"tuesday", "large": b"tuesday" * MIB}


def test_a_key_that_would_be_ignored_is_refused(store, client):
    call = client(store, "sse=kms")
    assert call("connect").kind == "ok"
    assert_fails(call("put f 1"), "permanent", "default key")
