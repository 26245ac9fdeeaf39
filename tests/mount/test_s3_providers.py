"""What single providers do differently, acted out by a relay in front of MinIO."""

import random

import pytest

import test_store_contract
from http_relay import Relay
from mounts import MIB, published, stagefs, write
from servers_s3 import OneWriteASecond, refusal

stack, client = test_store_contract.stack, test_store_contract.client
pytestmark = pytest.mark.stores("s3")
LARGE = random.Random(3).randbytes(MIB)


@pytest.fixture
def relay(stack, store):
    return stack.enter_context(Relay(store))


@pytest.fixture
def relayed(relay, new_mount):
    return new_mount("refresh=3600", on=relay.store)


def sync_status(mount):
    return stagefs("sync", mount.path, "--timeout", 30).returncode


def test_one_write_a_second(relay, relayed, store):
    relay.bend = limit = OneWriteASecond()
    relayed.start().sync()
    assert len(limit.refused) == 1, "only the trial of conditions needs a key twice"
    for data in b"monday", LARGE:
        write(relayed.path, {"doc": data})
        relayed.sync()
    assert published(store) == {"doc": LARGE}
    assert "warning" not in relayed.said()


def test_the_write_that_uses_up_a_second_may_be_an_outsiders(relay, relayed, store):
    def outsider_first(exchange):
        exchange.fields.pop("if-none-match", None)
        if exchange.command == "PUT" and exchange.key == "doc" and not store.get("doc"):
            store.put("doc", b"theirs")
            return refusal(429, "TooManyRequests")

    relay.bend = outsider_first
    write(relayed.start().path, {"doc": b"ours"})
    assert sync_status(relayed) == 3
    assert sorted(published(store).values()) == [b"ours", b"theirs"]
