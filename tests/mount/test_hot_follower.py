"""A follower reads files that its writer replaces all the time."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mounts import MIB, write


def replace(mount, number, size=4000):
    data = b"%07d\n" % number * (size // 8 + number % 5)
    write(mount.path, {"next": data})
    os.rename(mount.path / "next", mount.path / "latest")
    mount.sync()
    return data


@pytest.mark.concurrent
def test_each_open_gives_a_whole_version(new_mount, mount):
    replace(mount, 0)
    follower = new_mount("ro", "refresh=1", "outside=refuse").start()
    done = threading.Event()

    def read_until_done():
        seen = []
        while not done.wait(0.01):
            with open(follower.path / "latest", "rb") as file:
                data, size = file.read(), os.fstat(file.fileno()).st_size
            seen.append(int(data[:8]))
            assert data == data[:8] * (500 + seen[-1] % 5) and size == len(data)
        assert seen == sorted(seen)

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read_until_done) for _ in range(3)]
        try:
            for number in range(1, 13):
                replace(mount, number)
                follower.sync()  # so that it knows a version which it has not read
        finally:
            done.set()
        for reader in readers:
            reader.result()
    assert follower.status()["notices"] == []


def test_a_large_file_outlasts_its_replacement(new_mount, mount):
    replace(mount, 0, 3 * MIB)
    follower = new_mount("ro", "refresh=3600").start()
    opened = replace(mount, 1, 6 * MIB)
    with open(follower.path / "latest", "rb") as file:
        replace(mount, 2)
        follower.sync()
        assert file.read() == opened


@pytest.mark.only("dir")
def test_a_large_file_that_begins_as_before(new_mount, mount):
    """Where stamps count whole seconds, these versions would share one."""
    data = replace(mount, 0, 3 * MIB)
    follower = new_mount("ro", "refresh=3600").start()
    for end in b"first", b"second", b"third":
        with open(mount.path / "latest", "r+b") as file:
            os.pwrite(file.fileno(), end, len(data) - len(end))
        mount.sync()
        if end == b"second":
            follower.sync()
        else:
            assert (follower.path / "latest").read_bytes() == (mount.path / "latest").read_bytes()


@pytest.mark.stores("dir")
def test_unchanged_files_cost_no_more_than_their_reads(new_mount, mount):
    write(mount.path, {"small": b"1", "large": bytes(9 * MIB)})
    mount.sync()
    follower = new_mount("ro", "refresh=3600", faulty=True).start()
    follower.inject("none")
    for name in ["small", "large"] * 2:
        with open(follower.path / name, "rb") as file:
            os.pread(file.fileno(), 1, 5 * MIB if name == "large" else 0)
    calls = [" ".join(call.split()[:2]) for call in follower.calls()]
    assert calls == ["get small", "stat large", "get large"]
    assert follower.status()["cache"]["used"] < 2 * MIB
