"""A follower reads files that its writer replaces all the time."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mounts import MIB, hidden, wait_until, write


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


@pytest.mark.stores("dir", "ftp")
def test_a_large_file_that_begins_as_before(new_mount, mount):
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


def replace_by_twin(mount, size, end):
    """All twins have one stamp, as have versions of the same second on FTP and SFTP."""
    data = end.rjust(size)
    write(mount.path, {"next": data})
    os.utime(mount.path / "next", (10**9, 10**9))
    os.rename(mount.path / "next", mount.path / "latest")
    return data


@pytest.mark.stores("dir", "ftp", "sftp")
def test_a_large_file_under_the_stamp_of_the_one_before(new_mount, mount):
    replace_by_twin(mount, 3 * MIB, b"first")
    mount.sync()
    follower = new_mount("ro", "refresh=3600").start()
    data = replace_by_twin(mount, 3 * MIB, b"second")
    mount.sync()
    assert (follower.path / "latest").read_bytes() == data


@pytest.mark.stores("dir")
@pytest.mark.parametrize("size", [4000, 3 * MIB])
def test_a_twin_whose_commit_is_not_done_is_no_damage(new_mount, faulty, size):
    replace_by_twin(faulty, size, b"first")
    faulty.sync()
    follower = new_mount("ro", "refresh=3600", faulty=True).start()
    follower.inject("none", "get", ".stagefs/done/")
    faulty.hold()
    data = replace_by_twin(faulty, size, b"second")
    faulty.inject("stall", "put", ".stagefs/done/")
    faulty.let_go()
    wait_until(faulty.calls)
    with ThreadPoolExecutor() as pool:
        reader = pool.submit((follower.path / "latest").read_bytes)
        try:
            wait_until(lambda: reader.done() or len(follower.calls()) > 5)
        finally:
            faulty.heal()
        assert reader.result() == data
    assert follower.status()["notices"] == []


@pytest.mark.stores("dir")
def test_unchanged_files_cost_no_more_than_their_reads(new_mount, mount, kind):
    write(mount.path, {"small": b"1", "large": bytes(9 * MIB)})
    mount.sync()
    follower = new_mount("ro", "refresh=3600", faulty=True).start()
    follower.inject("none")
    for name in ["small", "large"] * 2:
        with open(follower.path / name, "rb") as file:
            os.pread(file.fileno(), 1, 5 * MIB if name == "large" else 0)
    calls = [" ".join(call.split()[:2]) for call in follower.calls()]
    log = [] if kind == "dir" else [f"stat .stagefs/log/{len(hidden(mount.store, 'log')) + 1:012}"]
    assert calls == ["get small", "stat large", *log, "get large"]  # whole seconds prove nothing
    assert follower.status()["cache"]["used"] < 2 * MIB
