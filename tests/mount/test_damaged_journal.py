"""Damage in the journal is reported, and no byte that was flushed is deleted because of it."""

import errno
import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from mounts import MIB, STAGEFS, errno_of, hidden, published, read, stagefs, wait_until, write
from test_failed_flushes import write_durably

pytestmark = pytest.mark.stores("dir")
FRAME = 24 + 2048


def overwrite(path, offset, data=None):
    """Flips one byte, unless there is data."""
    with open(path, "r+b") as file:
        data = data or bytes([os.pread(file.fileno(), 1, offset)[0] ^ 0xFF])
        os.pwrite(file.fileno(), data, offset)


def log_of(mount):
    return mount.state / "journal.db-wal"


def go_offline(mount, *options):
    """From then on the state directory has the only copy, and its log holds only what follows."""
    write(mount.start().path, {"published": b"1"})
    mount.sync()
    mount.stop()
    os.listdir(mount.start(*options).path)
    mount.sync()
    mount.inject("fail")


@pytest.fixture
def unpublished(new_mount):
    mount, chance = new_mount(faulty=True), random.Random(1)
    go_offline(mount)
    sizes = [100, MIB, 5000, 70_000, 60_000, 2 * MIB]
    files = {f"d/f{number}": chance.randbytes(size) for number, size in enumerate(sizes)}
    (mount.path / "d").mkdir()
    for name, data in files.items():
        write_durably(mount.path / name, data)
    for name, size in ("d/f0", 10), ("d/f1", 10), ("d/f5", 200_000):
        files[name] += bytes([size % 251]) * size
        with open(mount.path / name, "ab", buffering=0) as file:
            file.write(files[name][-size:])
            os.fsync(file.fileno())
    mount.kill()
    return mount, files


def recovered(state):
    (copy,) = state.glob("set-aside/journal-*")
    return read(copy / "files") if (copy / "files").exists() else {}


def sync_past_damage(mount):
    done = stagefs("sync", mount.path)
    assert done.returncode == 3 and "the journal was damaged" in done.stderr
    mount.sync()


def frame_with(log, data):
    return 32 + (log.read_bytes().index(data) - 32) // FRAME * FRAME


DAMAGE = {
    "magic": lambda log: overwrite(log, 1),
    "salt": lambda log: overwrite(log, 17),
    "first page": lambda log: overwrite(log, 32 + 24 + 1000),
    "checksum": lambda log: overwrite(log, frame_with(log, b"d/f2") + 17),
    "first sector": lambda log: overwrite(log, 0, bytes(512)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_files_that_the_log_has_lost_are_set_aside_by_name(unpublished, tmp_path, damage):
    mount, files = unpublished
    DAMAGE[damage](log_of(mount))
    damaged = log_of(mount).read_bytes()
    done = stagefs("verify", mount.state)
    assert done.returncode == 3 and "lost changes that were flushed" in done.stdout

    shown = read(mount.start().path)
    assert shown.pop("published") == b"1" and shown != files
    assert {**shown, **recovered(mount.state)} == files
    assert len(mount.notices("damage")) == 1 and "the journal was damaged" in mount.said()
    assert damaged in read(mount.state / "set-aside").values()
    assert stagefs("salvage", mount.path, tmp_path / "out").returncode == 0
    assert recovered(tmp_path / "out" / ".stagefs") == recovered(mount.state)

    mount.heal()
    sync_past_damage(mount)
    mount.stop()
    assert len(mount.start().notices("damage")) == 1
    assert published(mount.store) == {**shown, "published": b"1"}


def test_files_that_only_the_redo_log_has_are_set_aside_too(new_mount):
    mount = new_mount(faulty=True)
    go_offline(mount)
    mount.heal()
    mount.hold()  # a cut would empty the redo log
    files = {"flushed": b"1", "deferred": b"only in the redo log"}
    write_durably(mount.path / "flushed", files["flushed"])
    write(mount.path, {"deferred": files["deferred"]})
    mount.kill()
    redo = (mount.state / "journal.redo").read_bytes()
    assert files["deferred"] in redo
    overwrite(log_of(mount), 1)
    assert "redo log" in mount.start().notices("damage")[0]["detail"]
    assert recovered(mount.state) == files
    assert [path.read_bytes() for path in mount.state.glob("set-aside/*/journal.redo")] == [redo]


def test_without_its_log_the_spool_is_set_aside_and_no_number_returns(unpublished):
    mount, files = unpublished
    highest = max(int(path.name) for path in mount.state.glob("spool/[0-9]*"))
    log_of(mount).unlink()
    assert read(mount.start().path) == {"published": b"1"} and mount.notices("damage")
    kept = read(mount.state / "set-aside").values()
    assert files["d/f3"] in kept and files["d/f1"][:MIB] in kept
    write(mount.path, {"new": b"2"})
    assert (mount.path / "new").stat().st_ino > highest


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 0)])
def test_a_log_without_its_database_stays(unpublished, harm):
    mount, _ = unpublished
    harm(mount.state / "journal.db")
    before = read(mount.state)
    assert mount.try_start() == 3 and "has lost its journal.db" in mount.said()
    assert read(mount.state) == before
    shutil.rmtree(mount.state)


@pytest.mark.parametrize("harm", [os.unlink, lambda path: overwrite(path, 0)])
def test_a_damaged_mark_raises_no_alarm(unpublished, harm):
    mount, files = unpublished
    harm(mount.state / "flushed")
    assert read(mount.start().path) == {**files, "published": b"1"}
    assert mount.status()["notices"] == []


def test_a_spool_file_goes_only_if_a_row_retires_it(unpublished):
    mount, _ = unpublished
    write(mount.state / "spool", {"7001": b"retired", "7002": b"unknown"})
    write(mount.state / "cache", {"7003": b"cached"})
    with closing(sqlite3.connect(mount.state / "journal.db")) as journal, journal:
        journal.execute("INSERT INTO retired VALUES (7001)")
    mount.start()
    assert not list(mount.state.glob("*/700[123]"))
    assert read(mount.state / "set-aside") == {"7002-unknown": b"unknown"}
    assert [notice["op"] for notice in mount.status()["notices"]] == ["set-aside"]


def test_a_journal_that_is_behind_its_own_commits_catches_up(new_mount, store):
    mount = new_mount(faulty=True)
    go_offline(mount)
    mount.heal()
    files = {"published": b"1", "large": b"l" * MIB, "small": b"s"}
    write(mount.path, files)
    mount.sync()
    mount.kill()
    overwrite(log_of(mount), 1)
    assert read(mount.start().path) == files
    write(mount.path, {"later": b"2"})
    sync_past_damage(mount)
    assert published(store) == {**files, "later": b"2"}
    assert len(mount.notices("damage")) == 1
    assert stagefs("verify", mount.path, "--deep").returncode == 0


def test_a_journal_that_has_lost_its_own_commit_names_the_way_out(new_mount, store, tmp_path):
    mount = new_mount(faulty=True)
    go_offline(mount)
    write_durably(mount.path / "f", b"first")
    write_durably(mount.path / "f", b"the second content")
    mount.heal()
    mount.sync()
    mount.inject("fail")
    write_durably(mount.path / "g", b"never published")
    mount.kill()
    mount.heal()
    overwrite(log_of(mount), log_of(mount).read_bytes().index(b"the second content"))
    assert mount.start().status()["role"] == "fenced"
    assert mount.notices("damage") and (mount.path / "f").read_bytes() == b"first"
    assert "lost commits of its own" in mount.status()["problem"]
    assert stagefs("sync", mount.path).returncode != 0
    assert stagefs("salvage", mount.path, tmp_path / "out").returncode == 0
    assert recovered(tmp_path / "out" / ".stagefs")["g"] == b"never published"
    stagefs("unmount", mount.path)
    mount.daemon.wait(60)
    mount.forget()
    assert read(mount.start("takeover").path) == {"published": b"1", "f": b"the second content"}


def test_spilled_pieces_stay_for_as_long_as_the_damaged_copy(new_mount, store):
    def pieces():
        return [key for key in hidden(store, "stage") if "-piece-" in key]

    mount = new_mount(faulty=True)
    go_offline(mount, "cache_size=8M")
    mount.inject("fail", "put", "/log/")
    write_durably(mount.path / "large", random.randbytes(12 * MIB))
    mount.kill()
    spilled = pieces()
    overwrite(log_of(mount), 1)
    mount.heal()
    sync_past_damage(mount.start())
    mount.stop()
    assert spilled and pieces() == spilled
    shutil.rmtree(mount.state / "set-aside")
    mount.start().sync()
    assert pieces() == []


def flip_in_database(mount, data):
    with closing(sqlite3.connect(mount.state / "journal.db")) as journal:
        journal.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    database = mount.state / "journal.db"
    overwrite(database, database.read_bytes().index(data) + len(data) // 2)


@pytest.mark.parametrize("name, mode", [("new", "wb"), ("large", "ab")])
def test_a_flipped_byte_of_a_small_write_is_neither_read_nor_published(new_mount, name, mode):
    mount, data = new_mount(faulty=True), random.randbytes(300)
    before = {"large": b"l" * MIB}
    write(mount.start().path, before)
    mount.sync()
    mount.inject("fail")
    with open(mount.path / name, mode) as file:
        file.write(data)
    mount.kill()
    flip_in_database(mount, data)
    mount.heal()
    assert errno_of((mount.start().path / name).read_bytes) == errno.EIO
    write(mount.path, {"other": b"2"})
    done = stagefs("sync", mount.path, "--timeout", 20)
    assert done.returncode not in (0, 75) and name in done.stdout + done.stderr
    assert published(mount.store) == {**before, "other": b"2"}
    (mount.path / name).unlink()
    mount.sync()


def test_a_flipped_byte_of_a_published_file_is_read_from_the_store(mount):
    files = {"f": random.randbytes(300)}
    write(mount.path, files)
    mount.stop()
    flip_in_database(mount, files["f"])
    assert read(mount.start().path) == files


def test_a_corrupt_table_is_reported_and_deletes_nothing(unpublished):
    mount, files = unpublished
    mount.keeps_invariants = False
    with closing(sqlite3.connect(mount.state / "journal.db")) as journal:
        (page,) = journal.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'xattrs'")
    overwrite(mount.state / "journal.db", (page[0] - 1) * 2048)
    spooled = read(mount.state / "spool").keys() - {f"slot-{number}" for number in range(8)}
    assert errno_of(os.listxattr, mount.start().path / "d/f3") == errno.EIO
    wait_until(lambda: mount.notices("damage"))
    assert read(mount.path / "d") == {name[2:]: data for name, data in files.items()}
    assert read(mount.state / "spool").keys() == spooled


@pytest.mark.parametrize("words", [[], ["--path", "/d"], ["--follow"]])
def test_a_reader_that_pauses_holds_no_transaction(mount, words):
    names = [f"{number:0200}" for number in range(1300)]
    (mount.path / "d").mkdir()
    for name in names:
        (mount.path / "d" / name).symlink_to("x")
    mount.sync()
    command = [STAGEFS, "log", mount.path, "--json", "--op", "symlink", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as reader:
        try:
            lines = [reader.stdout.readline()]
            for _ in range(15):  # 90 MB
                write(mount.path, {f"f{i}": random.randbytes(60_000) for i in range(100)})
                mount.sync()
            assert log_of(mount).stat().st_size < 80 * MIB
            lines += [reader.stdout.readline() for _ in names[1:]]
        finally:
            reader.kill()
    assert all(name in line for name, line in zip(names, lines))
