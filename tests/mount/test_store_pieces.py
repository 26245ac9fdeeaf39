"""What goes up in several pieces is not believed for its size."""

import contextlib
import errno
import hashlib
import os
import random
import re

import pytest

from http_relay import Relay
from mounts import MIB, errno_of, published, stagefs, wait_until, write
from servers_tls import Webdav

DATA = random.Random(3).randbytes(MIB + 1) * 26
appending = pytest.mark.stores("dir", "ftp", "sftp")


@appending
@pytest.mark.parametrize("cache", ["1G", "8M"])
def test_a_server_that_empties_a_file_to_append(new_mount, store, cache):
    mount = new_mount(f"cache_size={cache}", faulty=True).start()
    mount.inject("wipe", "append")
    write(mount.path, {"f": DATA})
    mount.sync()
    assert published(store) == {"f": DATA}
    assert mount.calls() and all("probe-" in call for call in mount.calls())


@appending
@pytest.mark.parametrize("then", ["close", "spill"])
def test_a_stream_is_read_back_although_the_trial_passed(new_mount, store, then):
    mount = new_mount("cache_size=40M", faulty=True).start()
    mount.inject("wipe", "append", "-piece-")
    with open(mount.path / "f", "wb", buffering=0) as file:
        file.write(DATA[: 9 * MIB])
        wait_until(lambda: any("-piece-" in key for key in store.keys()))
        file.write(DATA[9 * MIB :])
        wait_until(mount.calls)
        file.write(DATA if then == "spill" else b"")
    mount.sync()
    assert published(store) == {"f": DATA * (1 + (then == "spill"))}


@pytest.mark.stores("dir")
def test_a_spilled_piece_that_arrives_wrong_is_sent_again(new_mount, store):
    mount = new_mount("cache_size=4M", faulty=True).start()
    mount.inject("flip", "put", "-piece-", 1)
    write(mount.path, {"f": DATA[: 7 * MIB]})
    mount.sync()
    assert published(store) == {"f": DATA[: 7 * MIB]} and len(mount.calls()) > 1


@pytest.mark.stores("dir")
def test_a_write_does_not_wait_for_ever_while_its_spills_arrive_wrong(new_mount, store):
    mount = new_mount("cache_size=4M", "timeout=1", faulty=True).start()
    mount.inject("flip", "put", "-piece-")
    with open(mount.path / "f", "wb", buffering=0) as file:
        with pytest.raises(OSError) as failure:
            while file.tell() < 7 * MIB:
                file.write(DATA[file.tell() : 7 * MIB])
        assert failure.value.errno == errno.ENOSPC and "other bytes" in mount.said()
        mount.heal()
        file.write(DATA[file.tell() : 7 * MIB])
    mount.sync()
    assert published(store) == {"f": DATA[: 7 * MIB]}


@pytest.mark.stores("dir")
def test_a_server_that_changes_does_not_get_to_append_to_the_only_copy(new_mount, store):
    mount = new_mount("cache_size=4M", faulty=True).start()
    with open(mount.path / "f", "wb", buffering=0) as file:
        file.write(DATA[: 13 * MIB])
        mount.inject("wipe", "append")
        file.write(DATA[13 * MIB :])
    mount.sync()
    assert published(store) == {"f": DATA}


@appending
def test_a_server_that_empties_only_large_files_keeps_the_only_copy(new_mount, store):
    mount = new_mount("cache_size=4M", faulty=True).start()
    mount.inject("wipe", "append", "-piece-")
    write(mount.path, {"f": DATA})
    mount.sync()
    assert published(store) == {"f": DATA} and len(mount.calls()) == 1


@pytest.mark.stores("dir")
def test_an_append_that_destroys_spilled_bytes_fails_the_write(new_mount, store):
    mount = new_mount("cache_size=4M", faulty=True).start()
    write(mount.path, {"f": b"old"})
    mount.sync()
    mount.inject("wipe", "append", "-piece-", 3)
    assert errno_of(write, mount.path, {"f": DATA}) == errno.EIO
    stagefs("sync", mount.path, "--timeout", 10)
    assert published(store) == {"f": b"old"}
    write(mount.path, {"f": DATA})
    mount.sync()
    assert published(store) == {"f": DATA}


@pytest.mark.stores("dir")
def test_chunks_of_a_patched_file_are_read_back(faulty, store):
    store.put("f", DATA * 2)
    faulty.cold("cache_size=8M").inject("wipe", "append", "stage/" + writer_of(store))
    with open(faulty.path / "f", "r+b") as file:
        file.write(b"new")
    faulty.sync()
    assert faulty.calls() and published(store) == {"f": b"new" + (DATA * 2)[3:]}


def writer_of(store):
    newest = max(key for key in store.keys() if key.endswith("record.jsonl"))
    return re.search(rb'"writer": ?"(\w+)"', store.get(newest))[1].decode()


@pytest.mark.stores("dir")
def test_webdav_ranges_that_land_wrongly(serve, stack, new_mount):
    def bend(exchange):
        if len(exchange.body) > MIB:
            return 413, {}, b""
        if "content-range" in exchange.fields and "probe-" not in exchange.path:
            exchange.body = bytes(len(exchange.body))

    server = serve(Webdav)
    mount = new_mount(on=stack.enter_context(Relay(server, bend)).store).start()
    write(mount.path, {"f": DATA[: 3 * MIB]})
    assert stagefs("sync", mount.path, "--timeout", 60).returncode != 0
    assert published(server) == {} and (mount.path / "f").read_bytes() == DATA[: 3 * MIB]


def copy_another_range(exchange):
    found = re.match(r"bytes=(\d+)-(\d+)", exchange.fields.get("x-amz-copy-source-range", ""))
    if found:
        exchange.fields["x-amz-copy-source-range"] = f"bytes=0-{int(found[2]) - int(found[1])}"


def damage_parts_unchecked(exchange):
    if "partNumber" in exchange.path:
        exchange.fields.pop("x-amz-copy-source-if-match", None)
        if "x-amz-copy-source" in exchange.fields:
            return 501, {}, b""
        exchange.body = bytes(len(exchange.body))
        exchange.fields["x-amz-content-sha256"] = hashlib.sha256(exchange.body).hexdigest()


def drop_last_part(exchange):
    if exchange.command == "POST" and exchange.body.count(b"<Part>") > 1:
        exchange.body = re.sub(rb"<Part>(?!.*<Part>).*</Part>", b"", exchange.body)
        exchange.fields["x-amz-content-sha256"] = hashlib.sha256(exchange.body).hexdigest()


@pytest.mark.only("s3")
@pytest.mark.parametrize("bend", [copy_another_range, damage_parts_unchecked, drop_last_part])
def test_parts_that_the_server_gets_wrong(stack, new_mount, store, bend):
    mount = new_mount(on=stack.enter_context(Relay(store, bend)).store)
    if bend is copy_another_range:
        store.put("f", DATA)
    with open(os.open(mount.start().path / "f", os.O_RDWR | os.O_CREAT), "wb") as file:
        file.write(b"new" if bend is copy_another_range else b"new" + DATA[3:])
    done = stagefs("sync", mount.path, "--timeout", 60)
    assert done.returncode != 0 and store.get("f") in (None, DATA)
    assert (mount.path / "f").read_bytes() == b"new" + DATA[3:]


@pytest.mark.stores("dir", "s3")
def test_many_open_files_spill_without_waiting_for_a_commit(new_mount, store):
    """Each is too small to be worth a spill, and together they fill the cache."""
    mount = new_mount("cache_size=4M", "timeout=0.5").start()
    parts = {str(n): bytes([n]) * 50_000 for n in range(24)}
    with contextlib.ExitStack() as exits:
        files = {name: exits.enter_context(open(mount.path / name, "wb", 0)) for name in parts}
        for name in [*parts] * 3:
            files[name].write(parts[name])
    mount.sync()
    assert published(store) == {name: part * 3 for name, part in parts.items()}
