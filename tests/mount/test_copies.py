"""Copies of a store, and copies of a file whose original an outside writer replaces."""

import errno
import os
import random

import pytest

from mounts import EXCHANGE, MIB, errno_of, published, read, renameat2, stagefs
from mounts import walk, write

LARGE = random.Random(1).randbytes(2 * MIB + 5)
FILES = {"a/small": b"1", "a/large": LARGE, "b/other": b"22", "b/empty": b"", "doomed": b"333"}


def restamp(store):
    """Gives every file the same bytes under a new stamp, as copying the store does."""
    for key in store.keys():
        if store.url.startswith("az:"):  # where an ETag does not depend on the bytes
            store.put(key, store.get(key))
            continue
        if not store.has_objects:
            os.utime(store.root / key, (0, (store.root / key).stat().st_mtime - 1000))
            continue
        place = {"Bucket": store.bucket, "Key": key}
        upload = place | {"UploadId": store.client.create_multipart_upload(**place)["UploadId"]}
        part = store.client.upload_part(Body=store.get(key), PartNumber=1, **upload)
        parts = [{"ETag": part["ETag"], "PartNumber": 1}]
        store.client.complete_multipart_upload(MultipartUpload={"Parts": parts}, **upload)


def metadata(root):
    facts = ((path, path.lstat()) for path in walk(root))
    return {path: (s.st_ino, s.st_mode, s.st_nlink, s.st_mtime_ns) for path, s in facts}


@pytest.mark.parametrize("state", ["kept", "lost"])
@pytest.mark.parametrize("outside", ["adopt", "refuse"])
def test_a_copy_of_the_store_is_as_good_as_the_store(new_mount, store, state, outside):
    store.put("found", b"never read")
    mount = new_mount("links=record", "refresh=0").start()
    write(mount.path, FILES)
    for name in ("a/large", "found"):
        os.link(mount.path / name, mount.path / f"{name}.link")
    os.chmod(mount.path / "a/small", 0o4750)
    assert stagefs("snapshot", "create", mount.path, "then").returncode == 0
    os.unlink(mount.path / "doomed")
    before = metadata(mount.path)
    mount.stop()
    restamp(store)
    if state == "lost":
        mount.forget()
    mount.start(*["outside=refuse"] * (outside == "refuse"))
    assert metadata(mount.path) == before
    everything = FILES | dict.fromkeys(["found", "found.link"], b"never read")
    everything["a/large.link"] = LARGE
    assert read(mount.path / ".stagefs/snapshots/then") == everything
    assert stagefs("restore", mount.path / "doomed", "--at", "then").returncode == 0
    assert read(mount.path) == everything
    mount.sync()
    assert mount.status()["notices"] == []
    assert stagefs("verify", mount.path).returncode == 0
    assert "outside" not in stagefs("log", mount.path).stdout


def test_kept_content_that_was_never_read_outlives_a_copy(new_mount, store):
    store.put("found", b"never read")
    mount = new_mount("keep=1d").start()
    write(mount.path, {"other": b"1"})
    mount.sync()
    moment = mount.status()["commit"]
    os.unlink(mount.path / "found")
    mount.stop()
    restamp(store)
    assert stagefs("verify", mount.start().path).returncode == 0
    assert stagefs("restore", mount.path / "found", "--at", moment).returncode == 0
    assert store.get("found") == (mount.path / "found").read_bytes() == b"never read"


def change_everything(root):
    renameat2(root / "a", root / "b", EXCHANGE)
    os.rename(root / "b/large", root / "large")
    os.unlink(root / "doomed")
    write(root, {"a/other": b"new"})
    return {"b/small": b"1", "large": LARGE, "a/other": b"new", "a/empty": b""}


def test_steps_know_their_files_under_new_stamps(new_mount, store):
    mount = new_mount("refresh=3600").start()
    write(mount.path, FILES)
    mount.sync()
    restamp(store)
    after = change_everything(mount.path)
    mount.sync()
    assert published(store) == read(mount.cold().path) == after


def test_an_interrupted_commit_is_finished_on_a_copy(new_mount, store):
    mount = new_mount("lease=0.5", faulty=True).start()
    write(mount.path, FILES)
    mount.hold()
    after = change_everything(mount.path)
    mount.inject("die", "put" if store.has_objects else "rename", "log/")
    mount.let_go()
    mount.daemon.wait(60)
    mount.kill()
    mount.heal()
    mount.forget()
    restamp(store)
    mount.start("takeover").sync()
    assert published(store) == read(mount.path) == after


@pytest.mark.stores("dir", "s3")
def test_a_new_stamp_is_settled_once_and_an_edit_still_counts(new_mount, store):
    mount = new_mount("refresh=0", faulty=True).start()
    write(mount.path, {"same": LARGE, "edited": LARGE})
    mount.stop()
    restamp(store)
    edited = LARGE[:-1] + b"!"
    store.put("edited", edited)
    assert read(mount.start().path) == {"same": LARGE, "edited": edited}
    mount.stop()
    mount.forget()
    mount.inject("none", "get", "same")
    assert sorted(os.listdir(mount.start().path)) == ["edited", "same"]
    assert mount.calls() == []


def fsync(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())


@pytest.mark.parametrize("tail", [b"", b"more"])
def test_a_copy_outlives_its_original(new_mount, store, tail):
    store.put("original", LARGE)
    mount = new_mount("cache_size=8M", faulty=True).start()
    mount.sync()
    mount.inject("stall", "put")
    with open(mount.path / "original", "rb") as source, open(mount.path / "copy", "wb") as copy:
        while os.copy_file_range(source.fileno(), copy.fileno(), MIB):
            pass
        os.write(copy.fileno(), tail)
    fsync(mount.path / "copy")
    mount.kill()
    mount.heal()
    store.put("original", b"theirs")
    mount.start().sync()
    assert published(store) == {"original": b"theirs", "copy": LARGE + tail}


def batch_copy(old, new):
    line = f'{{"op": "copy", "path": "{old.name}", "to": "{new.name}"}}'
    assert stagefs("apply", old.parent, "--no-wait", input=line).returncode == 0


@pytest.mark.parametrize("give_name", [os.link, os.rename, batch_copy])
def test_fsync_of_a_new_name_takes_its_content_out_of_reach(new_mount, store, give_name):
    store.put("original", LARGE)
    mount = new_mount().start()
    give_name(mount.path / "original", mount.path / "new")
    fsync(mount.path / "new")
    mount.kill()
    store.put("original", b"theirs")
    assert stagefs("sync", mount.start().path).returncode == 0
    assert store.get("new") == (mount.path / "new").read_bytes() == LARGE


@pytest.mark.stores("dir")
def test_fsync_fails_if_it_comes_too_late(mount, store):
    write(mount.path, {"original": LARGE})
    assert os.listdir(mount.cold().path) == ["original"]
    with open(mount.path / "original", "rb") as file:
        store.delete("original")
        os.rename(mount.path / "original", mount.path / "new")
        assert errno_of(os.fsync, file.fileno()) == errno.EIO


@pytest.mark.stores("dir")
def test_fsync_of_a_new_name_works_while_the_store_is_down(faulty):
    write(faulty.path, {"original": LARGE})
    faulty.sync()
    faulty.inject("fail")
    os.rename(faulty.path / "original", faulty.path / "new")
    assert stagefs("sync", faulty.path, "--timeout", 2).returncode == 75
    fsync(faulty.path / "new")
