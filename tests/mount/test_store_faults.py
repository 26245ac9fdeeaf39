"""The store is down, slow, refusing, full or damaged."""

import contextlib
import errno
import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import servers
from mounts import MIB, errno_of, hidden, published, read, stagefs, wait_until, write

on_dir = pytest.mark.stores("dir")
DATA = random.Random(1).randbytes(3 * MIB)


def test_work_goes_on_while_the_store_is_down(new_mount, store):
    store.put("fetched", DATA)
    store.put("remote", b"never read")
    mount = new_mount("timeout=1").start()
    assert (mount.path / "fetched").read_bytes() == DATA
    mount.sync()
    store.stop()
    write(mount.path, {"during": b"2"})
    late = stagefs("sync", mount.path, "--timeout", 1)
    assert late.returncode in (3, 75)
    if late.returncode == 75:  # a directory that is gone does not mount at all
        mount.kill()
        mount.start()
    assert [(mount.path / name).read_bytes() for name in ("fetched", "during")] == [DATA, b"2"]
    assert errno_of((mount.path / "remote").read_bytes) == errno.EIO
    status = mount.status()
    assert status["problem"] and not status["published"] and status["backlog"]["since"]
    store.start()
    mount.sync()
    assert published(store) == {"fetched": DATA, "remote": b"never read", "during": b"2"}


@pytest.mark.only("dir")
def test_every_sync_says_the_same_of_a_store_that_is_gone(mount, store):
    store.stop()
    try:
        write(mount.path, {"during": b"2"})
        assert [stagefs("sync", mount.path).returncode for _ in range(3)] == [3, 3, 3]
    finally:
        store.start()


@on_dir
@pytest.mark.concurrent
def test_a_stalled_read_blocks_no_other_file_and_can_be_interrupted(new_mount, store):
    store.put("stuck", DATA)
    store.put("other", b"fine")
    mount = new_mount("timeout=600", faulty=True).start()
    mount.inject("stall", "get", "stuck")
    script = "import signal; signal.signal(10, lambda *_: exit(7)); open('stuck', 'rb').read()"
    with subprocess.Popen([sys.executable, "-c", script], cwd=mount.path) as reader:
        wait_until(mount.calls)
        assert (mount.path / "other").read_bytes() == b"fine"
        write(mount.path, {"new": b"1"})
        mount.sync()
        reader.send_signal(signal.SIGUSR1)
        assert reader.wait(60) == 7
    mount.heal()
    assert (mount.path / "stuck").read_bytes() == DATA


def test_a_refused_name_is_parked_and_others_go_on(faulty, store, kind):
    faulty.inject("refuse", "put" if faulty.store.has_objects else "rename", "forbidden")
    files = {"job/forbidden": b"1", "job/fine": b"2", "job/_SUCCESS": b"", "other/_SUCCESS": b""}
    write(faulty.path, files)
    done = stagefs("sync", faulty.path)
    assert done.returncode == 1
    assert "/job/forbidden" in done.stderr and "550 not allowed" in done.stderr
    assert "to do" in done.stderr and "550" in faulty.status()["parked"][0]["cause"]
    assert set(published(store)) == {"job/fine", "other/_SUCCESS"}
    faulty.kill()
    faulty.forget()
    assert read(faulty.start("takeover").path) == files  # the staged content is enough
    faulty.heal()
    faulty.sync()
    assert published(store) == files
    assert hidden(store, "stage") == []


@on_dir
def test_a_file_that_cannot_be_staged_keeps_its_old_content(faulty, store):
    write(faulty.path, {"a": b"old a", "b": b"old b"})
    faulty.sync()
    faulty.inject("full", "put", "stage/")
    write(faulty.path, {"a": b"new a", "tmp": b"new b", "c": b"new c"})
    os.rename(faulty.path / "tmp", faulty.path / "b")
    assert "552 quota" in stagefs("sync", faulty.path).stderr
    assert published(store) == {"a": b"old a", "b": b"old b"}
    faulty.heal()
    faulty.sync()
    assert published(store) == {"a": b"new a", "b": b"new b", "c": b"new c"}


@pytest.mark.only("dir")
def test_a_disk_that_holds_no_more_keeps_a_prefix_and_takes_deletions(disk, new_mount, store):
    disk(store.root, "16M")
    (store.root / "lost+found").rmdir()
    mount = new_mount().start()
    files = {"large": b"1" * 8 * MIB, "kept": b"old"}
    write(mount.path, files)
    mount.sync()
    write(mount.path, {"kept": b"2" * 8 * MIB, "small": b"3"})
    assert "No space left" in stagefs("sync", mount.path).stderr
    assert read(new_mount("ro").start().path) == published(store) == files | {"small": b"3"}
    os.unlink(mount.path / "large")
    mount.sync()
    assert published(store) == {"kept": b"2" * 8 * MIB, "small": b"3"}


def test_deleting_works_when_not_even_a_record_fits(faulty, store):
    write(faulty.path, {"a": b"1", "b": b"2"})
    faulty.stop()
    faulty.inject("full", "put")
    os.unlink(faulty.start().path / "a")
    assert stagefs("sync", faulty.path).returncode == 1
    assert published(store) == {"b": b"2"}
    faulty.heal()
    assert read(faulty.cold().path) == {"b": b"2"}


def test_a_full_store_does_not_take_what_is_to_be_kept(new_mount):
    mount = new_mount("keep=1d", faulty=True).start()
    write(mount.path, {"a": b"1"})
    mount.sync()
    before = mount.status()["commit"]
    mount.inject("full", "put")
    os.unlink(mount.path / "a")
    assert stagefs("sync", mount.path).returncode == 1
    mount.heal()
    mount.sync()
    done = stagefs("restore", mount.path, "--at", before)
    assert read(mount.path) == {"a": b"1"}, done.stderr


@on_dir
def test_no_sweep_takes_an_outside_write_that_got_no_conflict_name(faulty, store):
    write(faulty.path, {"a": b"ours"})
    faulty.sync()
    faulty.inject("stall", "rename", "-trash/")
    os.unlink(faulty.path / "a")
    wait_until(faulty.calls)
    store.put("a", b"theirs")
    faulty.inject("refuse", "rename", ".conflict-")
    assert stagefs("sync", faulty.path).returncode == 3
    assert stagefs("gc", faulty.path, "--any-writer").returncode == 0
    assert [store.get(key) for key in hidden(store, "stage")] == [b"theirs"]


@pytest.mark.only("dir")
@pytest.mark.parametrize("then", ["goes on", "restarts", "is replaced"])
def test_a_deletion_from_a_full_store_spares_a_late_write(disk, new_mount, store, then):
    disk(store.root, "16M")
    mount = new_mount("lease=1", faulty=True).start()
    write(mount.path, {"a": b"ours", "b": b"ours"})
    mount.sync()
    filler = store.root / ".stagefs/filler"
    with open(filler, "wb", buffering=0) as file:
        for size in MIB, 1024, 1024:
            with contextlib.suppress(OSError):
                while file.write(bytes(size)):
                    pass
            os.fsync(file.fileno())
    mount.inject("stall", "rename", "-trash/")
    os.unlink(mount.path / "a")
    wait_until(mount.calls)
    with open(store.root / "a", "r+b") as file:
        file.write(b"theirs")
    mount.inject("fail" if then == "goes on" else "die", "stat", "-trash/", 1)
    wait_until(lambda: any(call.startswith("stat") for call in mount.calls()))
    filler.unlink()
    if then != "goes on":
        mount.daemon.wait(60)
        mount.kill()
        mount.heal()
        if then == "is replaced":
            mount.forget()
        mount.start("takeover")
    stagefs("sync", mount.path)
    (kept,) = store.root.glob("a.conflict-*")
    assert kept.read_bytes() == b"theirs" and len(mount.notices("conflict")) == 1


@on_dir
def test_a_server_that_will_not_rename_over_a_file(new_mount, tmp_path):
    server = servers.Proftpd(tmp_path / "server", AllowOverwrite="off")
    try:
        mount = new_mount(on=server).start()
        for data in (b"first", b"second"):
            write(mount.path, {"f": data})
            mount.sync()
            assert published(server) == {"f": data}
        mount.stop()
    finally:
        server.close()


@pytest.mark.stores("dir", "ftp")
def test_a_missing_staging_directory_is_made_again(mount, store):
    shutil.rmtree(store.root / ".stagefs/stage")
    write(mount.path, {"f": b"1"})
    mount.sync()
    assert published(store) == {"f": b"1"}


@on_dir
def test_staged_content_that_vanishes_is_sent_again(faulty, store):
    write(faulty.path, {"f": b"old"})
    faulty.sync()
    faulty.inject("stall", "rename", "log/")
    write(faulty.path, {"f": b"new"})
    wait_until(faulty.calls)
    for key in hidden(store, "stage"):
        if store.get(key) == b"new":
            store.delete(key)
    faulty.heal()
    faulty.sync()
    assert published(store) == {"f": b"new"}


@pytest.mark.stores("dir", "ftp")
@pytest.mark.parametrize("fault,option", [("short", "verify=auto"), ("flip", "verify=readback")])
def test_a_spoiled_upload_is_never_promoted(new_mount, store, fault, option):
    mount = new_mount(option, faulty=True).start()
    mount.sync()
    mount.inject(fault, "put", "stage/")
    write(mount.path, {"f": DATA})
    assert stagefs("sync", mount.path, "--timeout", 3).returncode in (1, 75)
    assert published(store) == {}
    mount.heal()
    mount.sync()
    assert published(store) == {"f": DATA}


@pytest.mark.stores("dir", "ftp")
def test_a_damaged_block_is_fetched_twice_and_reported(faulty, store):
    write(faulty.path, {"f": DATA})
    faulty.cold()
    before = (store.root / "f").stat()
    store.put("f", DATA[:-1] + b"?")
    os.utime(store.root / "f", ns=(before.st_atime_ns, before.st_mtime_ns))
    with open(faulty.path / "f", "rb", buffering=0) as file:
        faulty.inject("none", "get", "f")
        assert errno_of(os.pread, file.fileno(), 1, len(DATA) - 1) == errno.EIO
        assert len(faulty.calls()) >= 2
        assert file.read(1000) == DATA[:1000]
    assert [notice["path"] for notice in faulty.notices("damage")] == ["/f"]


def reseal(text):
    body = text[: text.rindex(b'{"end"')]
    return body + b'{"end":"sha256:%s"}\n' % hashlib.sha256(body).hexdigest().encode()


@on_dir
@pytest.mark.parametrize(
    "edit,status,cause",
    [
        (lambda text: text.replace(b"420", b"511").replace(b"33188", b"33279"), 3, "SHA-256"),
        (lambda text: text[:-30], 3, "SHA-256"),
        (lambda text: None, 3, "missing"),
        (lambda text: text.replace(b'"stagefs":2', b'"stagefs":7'), 1, "format 7"),
        (lambda text: reseal(text.replace(b'"to":"victim"', b'"to":"../x"')), 3, '"to"'),
        (lambda text: reseal(text.replace(b'"name":"victim"', b'"name":"a/b"')), 3, '"name"'),
        (lambda text: reseal(text.replace(b'"op":"create"', b'"op":"mkdir"')), 3, "chain"),
        (lambda text: b"[" * 100_000 + b"\n", 3, "nests deeper"),
        (lambda text: b" " * 65 * MIB, 3, "64 MiB"),
    ],
)
def test_a_bad_record_is_named(held, store, edit, status, cause):
    write(held.path, {"victim": b"1"})
    held.stop()
    held.forget()
    key = next(key for key in hidden(store, "log") if b"victim" in store.get(key))
    edited = edit(store.get(key))
    store.put(key, edited) if edited else store.delete(key)
    assert held.try_start() == status
    assert key in held.said() and cause in held.said()
    assert published(store) == {"victim": b"1"}


def spooled(mount):
    total = 0
    for path in [*mount.state.glob("spool/*"), *mount.state.glob("cache/*")]:
        total += path.stat().st_blocks * 512 if not errno_of(path.stat) else 0
    return total


@pytest.mark.concurrent
def test_files_may_be_larger_than_the_cache(new_mount, store):
    mount, data = new_mount("cache_size=24M").start(), random.Random(2).randbytes(MIB)
    whole = b"".join(bytes([i]) + data[1:] for i in range(90))
    with open(mount.path / "tmp", "w+b", buffering=0) as file:
        for start in range(0, len(whole), MIB):
            file.write(whole[start : start + MIB])
            assert mount.status()["cache"]["used"] <= 24 * MIB
        assert spooled(mount) <= 25 * MIB
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), MIB, 0) == whole[:MIB]
    os.rename(mount.path / "tmp", mount.path / "large")
    mount.sync()
    assert published(store) == {"large": whole}
    assert (mount.cold().path / "large").read_bytes() == whole
    assert spooled(mount) <= 25 * MIB
    assert hidden(store, "stage") == []


@pytest.mark.concurrent
def test_many_writers_share_a_small_cache(new_mount, store):
    mount = new_mount("cache_size=4M").start()
    files = {f"f{i}": random.Random(i).randbytes(30_000 * (i % 3) + i * 9000) for i in range(120)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: (mount.path / name).write_bytes(files[name]), files))
    mount.sync()
    assert published(store) == read(mount.cold().path) == files


@on_dir
def test_open_files_may_together_be_larger_than_the_cache(new_mount, store):
    """The first are deleted while they are open, after a seal."""
    mount = new_mount("cache_size=4M").start()
    parts = {f"f{i}": [random.randbytes(50_000), random.randbytes(50_000)] for i in range(64)}
    files = {name: open(mount.path / name, "w+b", 0) for name in parts}
    for name, file in files.items():
        file.write(parts[name][0])
    for name in list(files)[:48]:
        os.fsync(files[name].fileno())
        os.unlink(mount.path / name)
    for name, file in files.items():
        file.write(parts[name][1])
    for name, file in files.items():
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), MIB, 0) == b"".join(parts[name])
        file.close()
    mount.sync()
    assert published(store) == {name: b"".join(parts[name]) for name in list(files)[48:]}


@on_dir
def test_a_full_cache_with_the_store_down_gives_enospc(new_mount, store):
    mount = new_mount("cache_size=8M", "timeout=1").start()
    store.stop()
    write(mount.path, {"fits": DATA})
    assert errno_of((mount.path / "too much").write_bytes, DATA * 3) == errno.ENOSPC
    os.unlink(mount.path / "too much")
    store.start()
    mount.sync()
    assert published(store) == {"fits": DATA}


@on_dir
def test_spills_that_keep_failing_are_no_progress(new_mount):
    mount = new_mount("cache_size=4M", "timeout=1", faulty=True)
    os.listdir(mount.start().path)
    mount.sync()
    mount.inject("refuse", "put", "-piece-")
    assert errno_of((mount.path / "too much").write_bytes, DATA * 3) == errno.ENOSPC
    mount.heal()


@on_dir
def test_a_full_disk_gives_enospc_and_harms_nothing(disk, new_mount, store):
    mount = new_mount()
    disk(mount.state, "64M")
    write(mount.start().path, {"before": DATA})
    errno_of((mount.state / "filler").write_bytes, bytes(64 * MIB))
    written = {"before": DATA}
    for number in range(2000):
        failure = errno_of((mount.path / str(number)).write_bytes, DATA)
        if failure:
            break
        written[str(number)] = DATA
    assert failure == errno.ENOSPC
    (mount.state / "filler").unlink()
    (mount.path / str(number)).unlink(missing_ok=True)
    mount.sync()
    assert published(store) == read(mount.path) == written


def test_a_spilled_file_may_get_several_names(new_mount, store):
    mount = new_mount("cache_size=16M").start()
    write(mount.path, {"a": DATA * 8})
    for name in "bc":
        os.link(mount.path / "a", mount.path / name)
    mount.sync()
    assert published(store) == dict.fromkeys("abc", DATA * 8)


@on_dir
def test_a_record_that_overstates_a_size_gives_eio(new_mount, store):
    mount = new_mount("lease=1").start()
    write(mount.path, {"f": b"1" * 77})
    mount.sync()
    mount.kill()
    mount.forget()
    mount.keeps_invariants = False
    key = hidden(store, "log")[-1]
    store.put(key, reseal(store.get(key).replace(b'"size":77,"atime"', b'"size":9999999,"atime"')))
    with open(mount.start("takeover").path / "f", "rb") as file:
        assert errno_of(os.pread, file.fileno(), 1, 9 * MIB) == errno.EIO


@pytest.mark.only("s3")
def test_an_upload_that_the_store_drops_is_sent_again(faulty, store):
    faulty.inject("stall", "upload_finish")
    write(faulty.path, {"f": DATA})
    wait_until(faulty.calls)
    (upload,) = store.client.list_multipart_uploads(Bucket=store.bucket, Prefix="f")["Uploads"]
    where = dict(Bucket=store.bucket, Key="f", UploadId=upload["UploadId"])
    store.client.upload_part(**where, PartNumber=1, Body=b"spoils the part")
    faulty.heal()
    faulty.sync()
    assert published(store) == {"f": DATA}


@pytest.mark.only("s3")
def test_losing_an_upload_and_the_machine_leaves_the_old_content(new_mount, store):
    faulty = new_mount("lease=1", faulty=True).start()
    write(faulty.path, {"f": b"old"})
    faulty.sync()
    faulty.inject("stall", "upload_finish")
    write(faulty.path, {"f": DATA})
    wait_until(faulty.calls)
    faulty.kill()
    faulty.forget()
    faulty.heal()
    (upload,) = store.client.list_multipart_uploads(Bucket=store.bucket, Prefix="f")["Uploads"]
    store.client.abort_multipart_upload(Bucket=store.bucket, Key="f", UploadId=upload["UploadId"])
    assert read(faulty.start("takeover").path) == published(store) == {"f": b"old"}
    assert faulty.notices("lost")


@on_dir
def test_a_known_volume_mounts_while_its_store_is_silent(faulty):
    write(faulty.path, {"f": b"1"})
    faulty.kill()
    faulty.inject("stall")
    assert read(faulty.start().path) == {"f": b"1"}
    assert "does not answer" in faulty.status()["problem"]


@on_dir
@pytest.mark.parametrize("lost,other", [("name-a", "name-b"), ("name-b", "name-a")])
def test_a_repair_waits_for_another_name_that_fails_for_now(faulty, store, lost, other):
    write(faulty.path, {lost: DATA})
    os.link(faulty.path / lost, faulty.path / other)
    faulty.cold().inject("fail", "get", other)
    store.delete(lost)
    with ThreadPoolExecutor() as pool:
        repair = pool.submit(stagefs, "verify", faulty.path, "--repair")
        wait_until(faulty.calls)
        wait([repair], timeout=1)
        faulty.heal()
    assert repair.result().returncode == 0 and published(store) == {lost: DATA, other: DATA}


@on_dir
def test_an_unfinished_commit_does_not_undo_a_repair(faulty, store):
    write(faulty.path, {"f": DATA})
    faulty.sync()
    stamp = (store.root / "f").stat().st_mtime_ns
    with open(store.root / "f", "r+b") as file:
        file.write(b"rot")
    os.utime(store.root / "f", ns=(stamp, stamp))
    faulty.inject("fail", "mkdir", "moved")
    (faulty.path / "moved").mkdir()
    os.rename(faulty.path / "f", faulty.path / "moved" / "f")
    wait_until(lambda: faulty.status()["problem"])
    with ThreadPoolExecutor() as pool:
        repair = pool.submit(stagefs, "verify", faulty.path, "--deep", "--repair")
        wait([repair], timeout=1)
        faulty.heal()
    assert repair.result().returncode == 0 and published(store)["moved/f"] == DATA


@on_dir
def test_verify_counts_the_names_that_a_commit_keeps_it_from_checking(faulty, store):
    write(faulty.path, {"f": b"1"})
    faulty.sync()
    faulty.inject("stall", "rename", "moved")
    os.rename(faulty.path / "f", faulty.path / "moved")
    wait_until(faulty.calls)
    (store.root / "f").write_bytes(b"other")
    done = stagefs("verify", faulty.path)
    faulty.heal()
    assert "so were not checked: 1\n" in done.stdout


@pytest.mark.only("dir")
def test_a_refused_look_after_a_new_time_is_no_outside_change(new_mount, store):
    store.put("unread", b"found")
    os.utime(store.root / "unread", (9e8, 9e8))
    mount = new_mount(faulty=True).start()
    inode = (mount.path / "unread").stat().st_ino
    mount.inject("refuse", "stat", "unread", 2)
    os.utime(mount.path / "unread", (1e9, 1e9))
    stagefs("sync", mount.path)
    assert len(mount.calls()) >= 2
    mount.sync()
    assert read(mount.path) == {"unread": b"found"}
    assert (mount.path / "unread").stat().st_ino == inode
