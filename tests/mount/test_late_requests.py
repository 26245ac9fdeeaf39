"""Requests to an object store that get no answer, and land after later commits."""

import copy
import socket
import threading

import pytest

from http_relay import Relay
from mounts import hidden, published, read, stagefs, wait_until, write

pytestmark = pytest.mark.only("s3")
CONDITIONS = "if-match", "if-none-match"


class Gateway:
    """Keeps back the next change to one name, for a server that ignores conditions."""

    def __init__(self):
        self.wanted = self.kept = None
        self.hangs_up = False

    def __call__(self, exchange):
        for name in CONDITIONS:
            exchange.fields.pop(name, None)
        deletes = exchange.command == "DELETE" or "delete" in exchange.query
        names = exchange.key + (exchange.body.decode() if deletes else "")
        if not self.wanted or self.wanted not in names:
            return None
        if not deletes and exchange.command != "PUT":
            return None
        self.wanted, self.kept = None, copy.copy(exchange)
        if self.hangs_up:
            exchange.connection.shutdown(socket.SHUT_RDWR)
        return 504, {"connection": "close"}, b""

    def land(self):
        assert self.kept.pass_on()[0] // 100 == 2


@pytest.fixture
def gateway():
    return Gateway()


@pytest.fixture
def mount(stack, new_mount, store, gateway):
    relay = stack.enter_context(Relay(store, gateway))
    relay.handle_error = lambda *_: None  # it has hung up itself
    return new_mount(on=relay.store).start()


def change(mount, data):
    write(mount.path, {"late": data}) if data else (mount.path / "late").unlink()
    mount.sync()


@pytest.mark.parametrize("hangs_up", [False, True])
@pytest.mark.parametrize(
    "unanswered, later", [(b"old", b"new"), (b"old", None), (None, b"new")], ids=str
)
def test_a_late_request_is_undone(mount, store, gateway, unanswered, later, hangs_up):
    change(mount, b"first")
    gateway.wanted, gateway.hangs_up = "late", hangs_up
    change(mount, unanswered)
    change(mount, later)
    gateway.land()
    mount.sync()
    expected = {"late": later} if later else {}
    assert published(store) == expected
    assert not mount.notices("conflict")
    assert read(mount.cold().path) == expected


def test_a_restarted_writer_undoes_it_unasked(mount, store, gateway):
    gateway.wanted = "late"
    change(mount, b"old")
    change(mount, b"new")
    mount.kill()
    gateway.land()
    mount.start()
    wait_until(lambda: store.get("late") == b"new")
    assert read(mount.path) == {"late": b"new"}


def test_a_file_that_is_moved_back_from_outside_is_not_lost(mount, store, gateway):
    gateway.wanted = "late"
    change(mount, b"old")
    (mount.path / "late").rename(mount.path / "moved")
    mount.sync()
    gateway.land()  # the same object as a copy of "moved" would be
    store.delete("moved")
    mount.sync()
    assert [store.get(key) for key in hidden(store, "stage") if "kept-" in key] == [b"old"]


@pytest.mark.parametrize("done, takes_over", [(0, False), (170, True)])
def test_a_killed_writer_leaves_few_names_in_doubt(stack, new_mount, store, done, takes_over):
    names = [f"file{number:03}" for number in range(200)]
    refused, asked = set(names[done:]), threading.Event()

    def refuse(exchange):
        if exchange.command == "PUT" and exchange.key in refused:
            asked.set()
            return 503, {}, b"<Error><Code>SlowDown</Code></Error>"

    relay = stack.enter_context(Relay(store, refuse))
    relay.handle_error = lambda *_: None  # the writer is killed in mid-request
    mount = new_mount("lease=1", on=relay.store, faulty=True).start().hold()
    write(mount.path, {name: b"old" for name in names})
    stagefs("sync", mount.path, "--timeout", 1)
    wait_until(asked.is_set)
    mount.kill()
    refused.clear()
    if takes_over:
        mount.forget()
    mount.start(*["takeover"] * takes_over).sync()
    write(mount.path, {name: b"new" for name in names})
    mount.sync()
    assert 0 < sum(key.endswith("-spare") for key in hidden(store, "stage")) <= 100
