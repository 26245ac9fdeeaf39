"""Somebody else fills the state disk while the redo log has entries, and keeps it full."""

import os
import signal

import pytest

from mounts import MIB, fill_disk, published, read, stagefs, wait_until, write

pytestmark = pytest.mark.stores("dir")
FILES = {"large": b"l" * 2 * MIB, **{f"small-{n}": bytes([n]) * 20_000 for n in range(40)}}


@pytest.fixture
def full(disk, new_mount):
    """The daemon stands still meanwhile, so that no flush takes the entries in."""
    mount = new_mount(faulty=True)
    disk(mount.state, "64M")
    os.listdir(mount.start().path)
    mount.sync()
    mount.inject("stall", "put")
    write(mount.path, {"small-0": b"holds up the publisher"})
    wait_until(mount.calls)
    write(mount.path, FILES)
    mount.await_releases()
    mount.daemon.send_signal(signal.SIGSTOP)
    fill_disk(mount.state)
    return mount


def check_the_way_out(mount):
    assert "small-39" in stagefs("log", mount.path).stdout
    assert read(mount.path) == FILES
    (mount.path / "small-0").unlink()
    mount.heal()
    mount.sync()
    assert published(mount.store) == {k: v for k, v in FILES.items() if k != "small-0"}
    assert mount.status()["published"]
    wait_until(lambda: not list(mount.state.glob("spool/[0-9]*")))


def test_the_daemon_goes_on(full):
    full.daemon.send_signal(signal.SIGCONT)
    check_the_way_out(full)


def test_a_new_mount_starts(full):
    full.kill()
    assert "small-39" in stagefs("log", full.state).stdout
    fill_disk(full.state)
    full.heal()
    check_the_way_out(full.start())
