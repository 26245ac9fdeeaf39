"""S3 servers that honour a condition on one call only, or only for a while."""

import os
import random
import threading
import time

import pytest

from http_relay import Relay
from mounts import MIB, hidden, published, stagefs, write

pytestmark = pytest.mark.only("s3")
LARGE = random.Random(2).randbytes(MIB)
CALLS = {
    "put": lambda it: it.command == "PUT" and "x-amz-copy-source" not in it.fields,
    "complete": lambda it: it.command == "POST",
}


@pytest.fixture
def relay(store):
    with Relay(store) as relay:
        yield relay


@pytest.fixture
def relayed(relay, new_mount):
    return new_mount("refresh=3600", on=relay.store)


def ignoring(names, call=None):
    def bend(exchange):
        for name in names if not call or CALLS[call](exchange) else []:
            exchange.fields.pop(name, None)

    return bend


def write_on_both_sides(mount, store, data, count=1):
    names = [f"f{number}" for number in range(count)]
    files = [open(mount.path / name, "wb") for name in names]
    for name, file in zip(names, files):
        file.write(data)
        store.put(name, b"theirs")
    for file in files:
        file.close()
    assert stagefs("sync", mount.path, "--timeout", 60).returncode == 3
    kept = list(published(store).values())
    assert (kept.count(b"theirs"), kept.count(data)) == (count, count)


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("when", ["mounted", "unmounted"])
@pytest.mark.parametrize("name", ["if-match", "if-none-match"])
def test_a_server_stops_honouring_a_condition(relay, relayed, store, name, when, count):
    names = [f"f{number}" if name == "if-match" else f"other{number}" for number in range(count)]
    write(relayed.start().path, dict.fromkeys(names, b"first"))
    relayed.sync()
    if when == "unmounted":
        relayed.stop()
    relay.bend = ignoring([name])
    if when == "unmounted":
        os.listdir(relayed.start().path)
    write_on_both_sides(relayed, store, b"ours", count)


def test_complete_is_not_trusted_for_put(relay, relayed, store):
    relay.bend = ignoring(["if-match", "if-none-match"], "complete")
    write_on_both_sides(relayed.start(), store, LARGE)


@pytest.mark.parametrize("status", [412, 501])
@pytest.mark.parametrize("call, data", [("put", b"new"), ("complete", LARGE)], ids=CALLS)
def test_a_server_begins_to_refuse_conditions_that_hold(relay, relayed, store, call, data, status):
    write(relayed.start().path, {"f": b"old"})
    relayed.sync()
    relay.bend = lambda it: CALLS[call](it) and "if-match" in it.fields and (status, {}, b"")
    write(relayed.path, {"f": data})
    relayed.sync()
    assert published(store) == {"f": data} and hidden(store, "stage") == []


def test_many_files_rest_on_one_trial(held):
    before = held.status()["requests"]["stat"]
    files = [open(held.path / f"f{number}", "wb") for number in range(100)]
    for number, file in enumerate(files):
        (held.path / f"d{number}").mkdir()
        file.close()
        os.rename(held.path / f"f{number}", held.path / f"d{number}/f")
    held.sync()
    assert held.status()["requests"]["stat"] - before < 80


@pytest.mark.parametrize("count", [1, 40])
def test_a_copy_takes_no_changed_source(relay, relayed, store, count):
    relay.bend = ignoring(["x-amz-copy-source-if-match"])
    for number in range(count):
        store.put(f"d/{number}", b"old")
    os.listdir(relayed.start().path / "d")
    store.put("d/0", b"new")
    os.rename(relayed.path / "d", relayed.path / "e")
    stagefs("sync", relayed.path, "--timeout", 60)
    assert store.get("d/0") == b"new" and store.get("e/0") is None
    assert count == 1 or store.get("e/1") == b"old"


def test_a_deletion_that_gets_no_answer_spares_what_was_written_meanwhile(relay, relayed, store):
    write(relayed.start().path, {"f": b"old", "g": b"old"})
    relayed.sync()

    def hang_up_once(exchange):
        if exchange.command == "POST":
            relay.bend = lambda it: None
            time.sleep(1.2)
            store.put("f", b"theirs")
            raise ConnectionAbortedError  # libcurl sends it again by itself

    relay.bend = hang_up_once
    os.unlink(relayed.path / "f")
    os.unlink(relayed.path / "g")
    stagefs("sync", relayed.path, "--timeout", 60)
    assert published(store) == {"f": b"theirs"}


@pytest.mark.parametrize("other", ["fails", "is slow"])
def test_a_deletion_that_waits_for_another_spares_a_late_write(relay, relayed, store, other):
    write(relayed.start().path, {"f": b"old", "g": b"old"})
    relayed.sync()
    looked = threading.Event()

    def delay_second_look(exchange):
        if exchange.command == "HEAD" and exchange.path.endswith("/f"):
            reply = exchange.pass_on()
            looked.set()
            return reply
        if exchange.command == "HEAD" and exchange.path.endswith("/g") and looked.wait(30):
            relay.bend = lambda it: None
            store.put("f", b"theirs")
            if other == "fails":
                return 503, {}, b""
            time.sleep(1.5)
        return None

    relay.bend = delay_second_look
    os.unlink(relayed.path / "f")
    os.unlink(relayed.path / "g")
    stagefs("sync", relayed.path, "--timeout", 60)
    assert published(store) == {"f": b"theirs"}


def test_a_deletion_that_is_sent_again_spares_what_was_written_meanwhile(relay, relayed, store):
    write(relayed.start().path, {"f": b"old", "g": b"old"})
    relayed.sync()

    def fail_once(exchange):
        if exchange.command != "POST":
            return None
        relay.bend = lambda it: None
        store.put("f", b"theirs")
        return 503, {}, b""

    relay.bend = fail_once
    os.unlink(relayed.path / "f")
    os.unlink(relayed.path / "g")
    stagefs("sync", relayed.path, "--timeout", 60)
    assert published(store) == {"f": b"theirs"}
