"""What programs expect of a filesystem, beyond the random operations."""

import errno
import fcntl
import mmap
import os
import random
import sqlite3
import stat
import subprocess
import sys

import pytest

from mounts import MIB, errno_of, hidden, published, read, wait_until, write

on_dir = pytest.mark.stores("dir")


def shell(script, cwd):
    return subprocess.run(["sh", "-ec", script], cwd=cwd, check=True, capture_output=True).stdout


def test_metadata_comes_back_from_the_store_alone(root, mount):
    write(mount.path, {"d/f": b"1"})
    file = mount.path / "d/f"
    os.link(file, mount.path / "hard")
    os.symlink(b"caf\xe9", mount.path / "soft")
    os.mkfifo(mount.path / "pipe")
    os.mknod(mount.path / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    os.chown(file, 12, 34)
    os.chmod(file, 0o4750)
    os.setxattr(file, "user.binary", b"\0\xff")
    os.setxattr(file, "user.empty", b"")
    os.utime(file, ns=(-5, 981173106_123456789))
    before = {name: os.lstat(mount.path / name) for name in ["d", "d/f", "soft", "pipe", "device"]}
    mount.cold()
    for name, old in before.items():
        new = os.lstat(mount.path / name)
        for field in "ino mode nlink uid gid rdev size atime_ns mtime_ns ctime_ns".split():
            assert getattr(new, f"st_{field}") == getattr(old, f"st_{field}"), (name, field)
    assert file.stat().st_mtime_ns == 981173106_123456789
    assert os.path.samefile(file, mount.path / "hard")
    assert os.readlink(os.fsencode(mount.path / "soft")) == b"caf\xe9"
    assert [os.getxattr(file, name) for name in os.listxattr(file)] == [b"\0\xff", b""]


@pytest.mark.everywhere
def test_odd_names_survive(mount, store):
    plain = ["a b", "50%+#&=", "-rf", "é日本🙂", "a;type=a", "Case", "case"]
    odd = [" lead", "trail ", "line\nbreak", "cr\rx", "\x13", "caf\udce9", "b\\s", "[x]*?", "~t"]
    files = {f"{name}/{name}": os.fsencode(name) for name in plain + odd + ["n" * 255, "\n" * 255]}
    write(mount.path, files)
    assert read(mount.cold().path) == files
    assert {f"{name}/{name}" for name in plain} <= published(store).keys()
    assert sorted(published(store).values()) == sorted(files.values())
    assert errno_of(os.mkdir, mount.path / ("n" * 256)) == errno.ENAMETOOLONG
    assert errno_of(os.mkdir, mount.path / ".stagefs") in (errno.EPERM, errno.EEXIST)


def test_found_files_keep_their_inode_numbers_and_are_read_by_ranges(new_mount, store):
    data = random.Random(1).randbytes(20 * MIB)
    store.put("a/b/large", data)
    reader = new_mount("ro").start()
    number = (reader.path / "a/b/large").stat().st_ino
    with open(reader.path / "a/b/large", "rb") as file:
        assert os.pread(file.fileno(), 100, 9 * MIB + 5) == data[9 * MIB + 5 : 9 * MIB + 105]
    assert reader.status()["cache"]["used"] == MIB
    assert store.keys() == ["a/b/large"]
    writer = new_mount().start()
    assert (writer.path / "a/b/large").stat().st_ino == number
    assert (writer.cold().path / "a/b/large").read_bytes() == data


@on_dir
def test_mapped_pages_are_published(mount, store):
    with open(mount.path / "f", "w+b") as file:
        os.posix_fallocate(file.fileno(), 0, 3 * 4096)
        mapping = mmap.mmap(file.fileno(), 0)
    mapping[4096:4101] = b"hello"
    mapping.close()
    wait_until(lambda: store.get("f") == bytes(4096) + b"hello" + bytes(2 * 4096 - 5))


def test_an_unlinked_file_stays_readable_while_it_is_open(mount, store):
    data = random.Random(2).randbytes(3 * MIB)
    write(mount.path, {"f": data})
    with open(mount.cold().path / "f", "rb") as file:
        os.unlink(mount.path / "f")
        mount.sync()
        assert published(store) == {}
        assert file.read() == data
    mount.stop()
    assert hidden(store, "attic") == []


@on_dir
def test_locks_exclude_other_processes(mount):
    attempt = "import fcntl, sys; getattr(fcntl, sys.argv[1])(open('f', 'r+'), 6)"
    with open(mount.path / "f", "w") as file:
        for call in ("flock", "lockf"):
            command = [sys.executable, "-c", attempt, call]
            assert subprocess.run(command, cwd=mount.path).returncode == 0
            getattr(fcntl, call)(file, fcntl.LOCK_EX)
            assert subprocess.run(command, cwd=mount.path, capture_output=True).returncode == 1


@on_dir
def test_reading_a_directory_survives_changes_to_it(mount):
    names = {f"{i:04}-{'x' * 100}" for i in range(1500)}
    write(mount.path, dict.fromkeys(names, b""))
    seen = []
    for entry in os.scandir(mount.path):
        seen.append(entry.name)
        os.unlink(entry.path)
    assert sorted(seen) == sorted(names)


@pytest.mark.stores("ftp", "s3")
def test_a_clone_of_remote_content_needs_only_one_connection(new_mount, store):
    data = random.Random(4).randbytes(20 * MIB)
    store.put("a", data)
    mount = new_mount("connections=1", "cache_size=8M").start()
    os.link(mount.path / "a", mount.path / "b")
    mount.sync()
    assert published(store) == {"a": data, "b": data}


def test_metadata_changes_and_recorded_links_upload_nothing(new_mount, store):
    mount = new_mount("links=record").start()
    write(mount.path, {"old/f": b"x" * 1000})
    mount.sync()
    sent = mount.status()["bytes_sent"]
    shell("chmod 600 old/f; touch -d 2001-02-03 old/f; cp -al old new", mount.path)
    mount.sync()
    assert mount.status()["bytes_sent"] == sent == 1000
    assert list(published(store)) == ["old/f"]
    shell("rm -r old", mount.path)
    assert read(mount.cold().path) == published(store) == {"new/f": b"x" * 1000}


@pytest.mark.stores("dir", "ftp")
def test_modification_times_reach_the_store(mount, store):
    if store.url.startswith("webdav"):
        pytest.skip("WebDAV sets no times")
    shell("echo 1 >early; touch -d @1000000000 early; echo 2 >late", mount.path)
    mount.sync()
    os.utime(mount.path / "late", (0, 1100000000))
    mount.sync()
    assert [(store.root / name).stat().st_mtime for name in ("early", "late")] == [1e9, 1.1e9]


def test_sqlite_keeps_its_database(mount):
    with sqlite3.connect(mount.path / "db") as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
        for turn in range(40):
            db.executemany("INSERT INTO t VALUES (?)", [(os.urandom(3000),)] * 20)
            db.commit()
            if turn % 10 == 0:
                mount.sync()
    db.close()
    db = sqlite3.connect(mount.cold().path / "db")
    assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert db.execute("SELECT count(*) FROM t").fetchone() == (800,)
    db.close()


@on_dir
def test_events_name_who_did_it(mount):
    shell("echo secret >doc.tmp; mv doc.tmp doc", mount.path)
    journal = sqlite3.connect(f"file:{mount.cold().state}/journal.db?mode=ro", uri=True)
    events = journal.execute("SELECT op, path, to_path, uid, command, size FROM history").fetchall()
    journal.close()
    assert events == [
        ("create", "/doc.tmp", None, os.getuid(), "sh", None),
        ("write", "/doc.tmp", None, os.getuid(), "sh", 7),
        ("rename", "/doc.tmp", "/doc", os.getuid(), "mv", 7),
    ]


@pytest.mark.stores("dir")
def test_a_finished_listing_does_not_show_a_renamed_file_again(mount):
    write(mount.path, {"a": b"1"})
    with os.scandir(mount.path) as listing:
        assert next(listing).name == "a"
        os.rename(mount.path / "a", mount.path / "b")
        assert list(listing) == []
