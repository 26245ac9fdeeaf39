"""What must not reach the store, and the short cuts that large and small writes take."""

import errno
import os
import random
import sqlite3
import stat
import subprocess
import time
from hashlib import sha256

import pytest

from mounts import MIB, errno_of, hidden, published, read, stagefs, wait_until, write
from test_history import objects, on_dir
from test_posix import shell

LARGE = random.Random(1).randbytes(MIB) * 26 + b"tail"


def bytes_sent(mount):
    mount.sync()
    return mount.status()["bytes_sent"]


def test_metadata_uploads_no_content_and_idling_asks_nothing(mount):
    write(mount.path, {"d/f": LARGE[:MIB]})
    before = bytes_sent(mount)
    shell("chmod 600 d/f; chown $(id -u) d/f; touch -d 2001-02-03 d/f; mv d e", mount.path)
    assert bytes_sent(mount) == before
    requests = mount.status()["requests"]
    time.sleep(1)
    assert mount.status()["requests"] == requests


def test_a_second_link_dest_backup_uploads_no_content(new_mount, store, tmp_path):
    mount = new_mount("links=record").start()
    files = {f"d{n % 3}/f{n}": b"x" * n for n in range(30)}
    write(tmp_path / "source", files)
    shell(f"rsync -a {tmp_path}/source/ monday", mount.path)
    before = bytes_sent(mount)
    shell(f"rsync -a --link-dest=../monday {tmp_path}/source/ tuesday", mount.path)
    assert bytes_sent(mount) == before and len(published(store)) == len(files)
    assert read(mount.cold().path / "tuesday") == files


def recorded_bytes(mount, change):
    """The size of the lines about inodes and versions that a change adds to the records."""

    def total():
        mount.sync()
        keys = [key for key in hidden(mount.store, "log") if key.endswith("record.jsonl")]
        lines = b"".join(map(mount.store.get, keys)).splitlines()
        return sum(len(line) for line in lines if line.startswith((b'{"node"', b'{"version"')))

    before = total()
    shell(change, mount.path)
    return total() - before


@on_dir
@pytest.mark.parametrize("links", ["copy", "record"])
def test_a_record_repeats_no_names(new_mount, links):
    mount = new_mount(f"links={links}").start()
    shell("echo x > f; for day in $(seq 60); do mkdir $day; ln f $day/f; done", mount.path)
    for change in ("mkdir 61; ln f 61/f", "rm -r f 1", "mv 2/f 2/g", "chmod 600 3/f"):
        assert recorded_bytes(mount, change) < 1800, change
    before = read(mount.path)
    assert read(mount.cold().path) == before
    assert (mount.path / "2/g").stat().st_nlink == 60


@on_dir
def test_a_record_repeats_no_checksums_or_attributes(mount, store):
    shell("truncate -s 100M f", mount.path)
    for number in range(20):
        os.setxattr(mount.path / "f", f"user.{number}", b"v" * 100)
    patch = "echo x | dd of=g bs=1M seek=50 conv=notrunc"
    for change in ("mv f g", "setfattr -x user.0 g; setfattr -n user.1 -v w g", patch):
        assert recorded_bytes(mount, change) < 1300, change
    mount.cold()
    assert len(os.listxattr(mount.path / "g")) == 19
    assert os.getxattr(mount.path / "g", "user.1") == b"w"
    assert os.getxattr(mount.path / "g", "user.2") == b"v" * 100
    # Only the checksums can show a change that keeps the size and the time.
    times = (store.root / "g").stat()
    with open(store.root / "g", "r+b") as file:
        os.pwrite(file.fileno(), b"rot", 90 * MIB)
    os.utime(store.root / "g", ns=(times.st_atime_ns, times.st_mtime_ns))
    with open(mount.path / "g", "rb", buffering=0) as file:
        assert os.pread(file.fileno(), 2, 50 * MIB) == b"x\n"
        assert errno_of(os.pread, file.fileno(), 3, 90 * MIB) == errno.EIO


def test_a_listing_is_adopted_in_batches_with_its_markers_last(new_mount, store):
    mount = new_mount("commit_size=8", "refresh=1").start()
    write(mount.path, {f"d/old{n}": b"1" for n in range(20)})
    mount.sync()
    files = {f"part{n}": b"%d" % n for n in range(30)} | {"_SUCCESS": b"", "old7": b"changed"}
    mount.stop()
    for n in range(20):
        store.delete(f"d/old{n}")
    for name, data in files.items():
        store.put(f"d/{name}", data)
    mount.start()
    wait_until(lambda: (mount.path / "d/_SUCCESS").exists())
    assert read(mount.path / "d") == files
    found = stagefs("log", mount.path, "--op", "found", "--json").stdout.splitlines()
    assert len(found) == 31 and any("_SUCCESS" in line for line in found[-8:])
    assert read(mount.cold().path / "d") == files


@pytest.mark.stores("s3")
def test_unchanged_ranges_are_copied_on_the_server(faulty, store):
    write(faulty.path, {"f": LARGE * 2})
    faulty.sync()
    faulty.inject("none", "upload_part")
    with open(faulty.path / "f", "r+b") as file:
        file.write(b"new")
    faulty.sync()
    assert store.get("f") == b"new" + (LARGE * 2)[3:]
    assert sorted(call.split()[-1] for call in faulty.calls()) == ["copied"] * 3 + ["sent"]


@on_dir
def test_a_busy_database_is_not_uploaded_at_each_change(mount):
    database = sqlite3.connect(mount.path / "db", isolation_level=None)
    database.execute("CREATE TABLE t (x)")
    for number in range(200):
        database.execute("INSERT INTO t VALUES (?)", [number])
    database.close()
    mount.sync()
    assert mount.status()["commit"] * 5 < len(objects("log", mount.path / "db", "--op", "write"))


def open_streamed(mount, name):
    file = open(mount.path / name, "wb", buffering=0)
    file.write(LARGE)
    stage = mount.store.root / ".stagefs/stage"
    wait_until(lambda: [path.stat().st_size for path in stage.glob("*-piece-*")] == [24 * MIB])
    return file


@pytest.mark.concurrent
@pytest.mark.stores("dir", "ftp")
@pytest.mark.parametrize("then", ["close", "overwrite", "truncate", "unlink", "kill", "spill"])
def test_a_large_file_goes_to_staging_while_it_is_written(new_mount, store, then):
    mount = new_mount("cache_size=40M", faulty=True).start()
    expected = {"close": LARGE, "overwrite": b"new" + LARGE[3:], "spill": LARGE * 3}
    expected["truncate"] = LARGE[:MIB] + bytes(len(LARGE) - MIB)
    file = open_streamed(mount, "f")
    assert published(store) == {}
    mount.inject("none", "put", "/stage/")
    if then == "overwrite":
        os.pwrite(file.fileno(), b"new", 0)
    elif then == "truncate":
        file.truncate(MIB)
        file.truncate(len(LARGE))
    elif then == "spill":
        file.write(LARGE * 2)
    elif then == "unlink":
        os.unlink(mount.path / "f")
    elif then == "kill":
        mount.kill()
    if then == "kill":
        pytest.raises(OSError, file.close)
        mount.start()
    file.close()
    mount.sync()
    assert published(store) == ({"f": expected[then]} if then in expected else {})
    uploads = [call for call in mount.calls() if "record" not in call and "probe" not in call]
    assert len(uploads) == (then in ("overwrite", "truncate"))
    wait_until(lambda: hidden(store, "stage") == [])


@on_dir
def test_a_stream_that_was_cut_short_on_the_store_is_not_promoted(mount, store):
    with open_streamed(mount, "f"):
        (piece,) = [key for key in hidden(store, "stage") if "-piece-" in key]
        os.truncate(store.root / piece, MIB)
    mount.sync()
    assert published(store) == {"f": LARGE}


@pytest.mark.concurrent
@on_dir
def test_a_large_file_is_cached_from_its_second_reading_on(mount, store):
    data = b"".join(number.to_bytes(8) * (MIB // 8) for number in range(200))
    store.put("f", data)

    def read_uncached():
        with open(mount.path / "f", "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert b"".join(iter(lambda: file.read(MIB), b"")) == data
        return mount.status()["cache"]["used"]

    mount.cold()
    assert read_uncached() < 180 * MIB
    wait_until(lambda: stagefs("manifest", mount.path).returncode == 0)  # hashing may lag behind
    assert read_uncached() > 180 * MIB
    assert os.getxattr(mount.path / "f", "user.stagefs.sha256").decode() == sha256(data).hexdigest()
    store.stop()
    read_uncached()


@pytest.mark.concurrent
@pytest.mark.only("ftp")
def test_reading_on_needs_no_new_download_and_seeking_still_works(mount, store):
    store.put("f", data := LARGE * 6)
    with open(mount.cold().path / "f", "rb", buffering=0) as file:
        before = mount.status()["requests"]["get"]
        assert file.read(100 * MIB) == data[: 100 * MIB]
        assert mount.status()["requests"]["get"] - before < 10  # separate ranges take 20
        for start in (150 * MIB, 5, 120 * MIB + 7, 40 * MIB):
            assert os.pread(file.fileno(), 9 * MIB, start) == data[start : start + 9 * MIB]


@on_dir
def test_small_interrupted_writes_are_set_aside_exactly(mount):
    write(mount.path, {"earlier": b"another file's bytes" * 100})
    files = [os.open(mount.path / f"f{n}", os.O_WRONLY | os.O_CREAT) for n in range(12)]
    for number, file in enumerate(files):
        os.write(file, b"%d" % number)
    os.pwrite(files[0], b"far", 10)
    os.ftruncate(files[1], MIB)
    os.write(files[1], b"cut")
    os.ftruncate(files[1], 1)
    mount.kill()
    for file in files:
        pytest.raises(OSError, os.close, file)
    found = read(mount.start().state / "set-aside")
    expected = {f"f{n}": b"%d" % n for n in range(12)} | {"f0": b"0" + bytes(9) + b"far"}
    expected["f1"] = b"1cut"
    assert {name.split("-")[1]: data for name, data in found.items()} == expected


@on_dir
def test_a_reader_sees_writes_that_bypass_the_page_cache(mount):
    with open(mount.path / "f", "wb", buffering=0) as file, open(mount.path / "f", "rb") as reader:
        for part in (b"one", b"two", b"x" * 5000):
            file.write(part)
            assert reader.read() == part
        os.pwrite(file.fileno(), b"ONE", 0)
        assert os.pread(reader.fileno(), 6, 0) == b"ONEtwo"


@on_dir
def test_emptying_a_file_takes_its_setuid_bit(root, new_mount):
    file = new_mount("allow_other").start().path / "f"
    file.write_bytes(b"program")
    file.chmod(0o6777)
    file.write_bytes(b"as root")
    assert stat.S_IMODE(file.stat().st_mode) == 0o6777
    subprocess.run(["sh", "-c", ": > f"], cwd=file.parent, user=65534, check=True)
    wait_until(lambda: stat.S_IMODE(file.stat().st_mode) == 0o777)


@on_dir
def test_a_write_takes_the_setuid_bit_from_a_file_that_was_open_before(root, new_mount):
    mount = new_mount("allow_other").start()
    with open(mount.path / "f", "wb") as file:
        os.chmod(mount.path / "f", 0o6755)
        subprocess.run(["echo", "payload"], stdout=file, user=65534, check=True)
        assert stat.S_IMODE((mount.path / "f").stat().st_mode) == 0o755
