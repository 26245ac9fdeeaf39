"""The daemon is killed, or its disk loses power."""

import contextlib
import fcntl
import os
import random
import re
import struct
import subprocess
import threading
import time
from pathlib import Path

import pytest

from mounts import EXCHANGE, MIB, errno_of, published, read, renameat2, stagefs, write

on_dir = pytest.mark.stores("dir")


def kill_with_open(mount, *descriptors):
    mount.await_releases()
    mount.daemon.kill()
    mount.daemon.wait()
    for fd in descriptors:
        errno_of(os.close, fd)
    mount.kill()


@on_dir
def test_interrupted_writes_are_set_aside(mount, store):
    write(mount.path, {"old": b"o" * MIB})
    old = os.open(mount.path / "old", os.O_WRONLY | os.O_TRUNC)
    new = os.open(mount.path / "new", os.O_WRONLY | os.O_CREAT)
    os.write(old, b"half of old")
    os.write(new, b"half of new")
    os.close(os.dup(old))  # not the last close
    mount.sync()
    assert published(store) == {"old": b"o" * MIB}
    kill_with_open(mount, old, new)
    assert read(mount.start().path) == {"old": b"o" * MIB}
    kept = {
        notice["path"]: Path(re.search(r"/\S+set-aside\S+", notice["detail"])[0]).read_bytes()
        for notice in mount.notices("set-aside")
    }
    assert kept == {"/old": b"half of old", "/new": b"half of new"}


@on_dir
def test_a_redirection_counts_only_once_it_ends(mount):
    write(mount.path, {"dump": b"good"})
    script = f"{{ /bin/echo 1; /bin/echo 2; kill -9 {mount.daemon.pid}; }} >dump"
    subprocess.run(["sh", "-c", script], cwd=mount.path, capture_output=True)
    mount.kill()
    assert read(mount.start().path) == {"dump": b"good"}


@on_dir
def test_closed_renamed_and_fsynced_content_survives(mount):
    moved = os.open(mount.path / "tmp", os.O_WRONLY | os.O_CREAT)
    synced = os.open(mount.path / "synced", os.O_WRONLY | os.O_CREAT)
    for fd in (moved, synced):
        os.write(fd, b"kept")
    os.rename(mount.path / "tmp", mount.path / "moved")
    os.fsync(synced)
    for fd in (moved, synced):
        os.write(fd, b" and more")
    write(mount.path, {"closed": b"kept"})
    kill_with_open(mount, moved, synced)
    assert read(mount.start().path) == dict.fromkeys(["moved", "synced", "closed"], b"kept")


def content(generation, name):
    size = random.Random(f"{generation}{name}").choice([10, 5000, 90_000, 400_000])
    return f"{generation} {name};".encode().ljust(size, b".")


def generation_of(files, folder):
    """The one generation that all files of a folder have."""
    generation = int(files[f"{folder}/0"].split()[0])
    mine = {key: data for key, data in files.items() if key.startswith(f"{folder}/")}
    assert mine == {f"{folder}/{i}": content(generation, i) for i in range(12)}
    return generation


def churn(mount, generation, done):
    """Builds each generation beside the current one and swaps it in."""
    with contextlib.suppress(OSError):
        while True:
            generation += 1
            write(mount.path / "next", {str(i): content(generation, i) for i in range(12)})
            renameat2(mount.path / "next", mount.path / "current", EXCHANGE)
            done.append(generation)
            stagefs("sync", mount.path, "--timeout", 0.05)


@pytest.mark.stores("ftp", "s3")
@pytest.mark.parametrize("seed", [1, 2])
def test_a_kill_loop(new_mount, store, seed):
    mount, chance = new_mount("lease=1").start(), random.Random(seed)
    write(mount.path / "current", {str(i): content(0, i) for i in range(12)})
    generation = 0
    for _ in range(12):
        mount.sync()
        done = [generation]
        writer = threading.Thread(target=churn, args=(mount, generation, done))
        writer.start()
        time.sleep(chance.uniform(0.02, 0.5))
        mount.daemon.kill()
        writer.join()
        mount.kill()
        for key, data in published(store).items():  # no real name holds part of a file
            assert data is None or data == content(int(data.split()[0]), key.split("/")[1])
        state_lost = chance.random() < 0.4
        if state_lost:
            mount.forget()
        found = read(mount.start("takeover").path)
        generation = generation_of(found, "current")
        assert (done[0] if state_lost else done[-1]) <= generation <= done[-1] + 1
        mount.sync()
        assert published(store) == found
        assert mount.notices("conflict") == []


def cut_power(mount, image):
    disk = os.open(mount.state, os.O_RDONLY)
    fcntl.ioctl(disk, 0x8004587D, struct.pack("I", 2))  # EXT4_IOC_SHUTDOWN, without the log
    os.close(disk)
    mount.kill()
    subprocess.run(["umount", mount.state], check=True)
    # A copy, since another test's mount namespace may still hold the old filesystem.
    subprocess.run(["cp", "--sparse=always", image, f"{image}.after"], check=True)
    subprocess.run(["mount", "-o", "loop", f"{image}.after", mount.state], check=True)


@on_dir
@pytest.mark.parametrize("journal_arrives", [False, True])
def test_a_power_cut_leaves_a_prefix(disk, new_mount, store, journal_arrives):
    mount, chance = new_mount(), random.Random(3)
    image = disk(mount.state, "256M")
    mount.start().sync()
    store.stop()
    states, files = [], {}
    for turn in range(30):
        name, data = f"f{turn % 7}", chance.randbytes(chance.choice([100, 70_000, 2 * MIB]))
        with open(mount.path / "tmp", "wb", buffering=0) as file:
            file.write(data)
            if turn == 15:
                os.fsync(file.fileno())
        os.rename(mount.path / "tmp", mount.path / name)
        files[name] = data
        states.append(dict(files))
    if journal_arrives:  # the kernel may write the log back before the spool
        with open(mount.state / "journal.db-wal", "rb") as log:
            os.fdatasync(log.fileno())
    cut_power(mount, image)
    store.start()
    found = read(mount.start().path)
    assert {name: data for name, data in found.items() if name != "tmp"} in states[14:]
    assert mount.notices("damage") == []
    assert found.get("tmp") == states[15]["f1"] or found.get("f1") != states[14]["f1"]
    mount.sync()
    assert published(store) == found


def test_with_sync_store_an_fsync_survives_the_machine(new_mount, store):
    mount = new_mount("sync=store").start()
    fd = os.open(mount.path / "f", os.O_WRONLY | os.O_CREAT)
    os.write(fd, b"safe")
    os.fsync(fd)
    kill_with_open(mount, fd)
    mount.forget()
    assert published(store) == read(mount.start("takeover").path) == {"f": b"safe"}


@on_dir
def test_a_file_that_a_child_still_writes_keeps_its_old_content(mount):
    write(mount.path, {"dump": b"good"})
    with open(mount.path / "dump", "wb") as output:
        child = subprocess.Popen(["sleep", "600"], stdout=output)
    kill_with_open(mount)
    child.kill()
    child.wait()
    assert read(mount.start().path) == {"dump": b"good"}


@on_dir
def test_spilled_bytes_of_an_interrupted_write_stay(new_mount, store):
    mount = new_mount("cache_size=16M").start()
    idle = os.open(mount.path / "idle", os.O_WRONLY | os.O_CREAT)
    os.write(idle, b"i" * 10 * MIB)
    write(mount.path, {"other": bytes(8 * MIB)})
    kill_with_open(mount, idle)
    (notice,) = mount.start().notices("set-aside")
    mount.sync()
    start = store.get(re.search(r"\.stagefs/stage/\S+", notice["detail"])[0])
    local = Path(re.search(r"/\S+set-aside[^;]+", notice["detail"])[0]).read_bytes()
    assert start + local[len(start) :] == b"i" * 10 * MIB
