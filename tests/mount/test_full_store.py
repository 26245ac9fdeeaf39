"""A store whose disk is full to the last block, or whose quota is spent."""

import os
import random
import re
import subprocess

import pytest

from mounts import MIB, fill_disk, hidden, published, read, stagefs, write

FILES = {name: random.Random(name).randbytes(2 * MIB) for name in ("in-snapshot", "kept", "stays")}


def succeeds(*words):
    done = stagefs(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_the_ways_out(new_mount, store, fill):
    mount = new_mount(on=store).start()
    write(mount.path, {"in-snapshot": FILES["in-snapshot"]})
    succeeds("snapshot", "create", mount.path, "old")
    os.unlink(mount.path / "in-snapshot")
    write(mount.path, {name: FILES[name] for name in ("kept", "stays")})
    mount.stop()
    mount.forget()
    fill()
    assert read(mount.start("keep=1d").path / ".stagefs/snapshots/old").keys() == {"in-snapshot"}
    succeeds("snapshot", "delete", mount.path, "old")
    assert not hidden(store, "attic")

    fill()
    os.unlink(mount.path / "kept")
    assert "gc --expire" in stagefs("sync", mount.path).stderr
    assert "gc --expire" in stagefs("status", mount.path).stdout
    assert "kept" not in stagefs("gc", mount.path, "--expire", "23h", "--dry-run").stdout
    assert "kept" in succeeds("gc", mount.path, "--expire", "all", "--dry-run")
    assert store.get("kept") == FILES["kept"]
    succeeds("gc", mount.path, "--expire", "1d")
    assert read(mount.cold().path) == published(store) == {"stays": FILES["stays"]}
    succeeds("verify", mount.path)


@pytest.mark.stores("dir", "ftp")
def test_a_full_disk_has_ways_out(disk, new_mount, store):
    disk(store.root, "16M")
    (store.root / "lost+found").rmdir()
    store.root.chmod(0o777)
    check_the_ways_out(new_mount, store, lambda: fill_disk(store.root / ".stagefs"))


@pytest.mark.only("garage")
def test_a_spent_quota_has_ways_out(new_mount, store):
    line = re.search(rf".*\b{store.bucket}\b.*", store.admin("bucket", "list")).group()
    bucket_id = re.search(r"\b[0-9a-f]{16,}\b", line).group()

    def fill():
        used = sum(len(store.get(key)) for key in store.keys())
        store.admin("bucket", "set-quotas", "--max-size", str(used), bucket_id)

    check_the_ways_out(new_mount, store, fill)


@pytest.mark.stores("dir")
def test_no_other_machine_restores_what_has_left_before_its_record(faulty, store):
    write(faulty.path, {"f": b"before"})
    faulty.sync()
    subprocess.run(["sh", "-c", "exec >f; echo half; kill -9 $$"], cwd=faulty.path)
    faulty.sync()
    commit = faulty.status()["commit"]
    (notice,) = faulty.notices("set-aside")
    faulty.inject("full", "put")
    assert stagefs("gc", faulty.path, "--expire", "all").returncode == 1
    assert not hidden(store, "attic")
    faulty.kill()
    faulty.forget()
    faulty.start("takeover")
    for moment in ("--event", notice["restore"].split()[-1]), ("--at", commit - 1):
        assert "has vanished" in stagefs("restore", faulty.path / "f", *moment).stderr
    assert read(faulty.path) == {"f": b"half\n"}
    faulty.heal()


@pytest.mark.stores("dir")
def test_a_deleted_snapshot_is_not_offered_while_its_note_does_not_fit(faulty, new_mount, store):
    write(faulty.path, {"f": b"1"})
    succeeds("snapshot", "create", faulty.path, "old")
    os.unlink(faulty.path / "f")
    faulty.sync()
    faulty.inject("full", "put", "/done/")
    assert stagefs("snapshot", "delete", faulty.path, "old").returncode == 75
    assert not hidden(store, "attic")
    assert "old" not in succeeds("snapshot", "list", store.url)
    assert not (new_mount("ro").start().path / ".stagefs/snapshots/old").exists()
    faulty.heal()
