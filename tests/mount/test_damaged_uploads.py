"""A connection that damages bytes and keeps their number, and what proves that they arrived."""

import base64
import contextlib
import hashlib
import json
import os

import pytest

from http_relay import Relay
from mounts import MIB, hidden, published, read, stagefs, wait_until, write

SOUND, SPOILT = b"<sound>", b"<wrong>"


class Line:
    """Spoils uploads that have `victim` in them. On S3 it hides that from the server's checks."""

    def __init__(self):
        self.victim, self.hits, self.bad_downloads = None, 0, 0
        self.uploads, self.downloads = [], []

    def __call__(self, exchange):
        victim = self.victim
        if exchange.command == "PUT" and victim and victim in exchange.body:
            exchange.body = exchange.body.replace(victim, victim.swapcase())
            self.hits += 1
        if exchange.command == "PUT" and SOUND in exchange.body:
            self.uploads.append(exchange.path)
        if "x-amz-content-sha256" in exchange.fields:
            exchange.fields["x-amz-content-sha256"] = hashlib.sha256(exchange.body).hexdigest()
        if "content-md5" in exchange.fields:
            exchange.fields["content-md5"] = base64.b64encode(
                hashlib.md5(exchange.body).digest()
            ).decode()
        status, fields, body = exchange.pass_on()
        if exchange.command == "GET" and SOUND in body:
            self.downloads.append(exchange.path)
            if self.bad_downloads:
                self.bad_downloads -= 1
                body = body.replace(SOUND, SPOILT)
        return status, fields, body


@pytest.fixture
def line(store):
    with contextlib.ExitStack() as exits:
        line = Line()
        line.store = exits.enter_context(Relay(store, line)).store
        yield line


def checks_in_notes(store):
    notes = (store.get(key) for key in hidden(store, "done"))
    lines = (json.loads(line) for note in notes for line in note.splitlines())
    return {line["checked"] for line in lines if "checked" in line}


def check_that_nothing_damaged_gets_its_name(line, mount, store, checked):
    write(mount.path, {"small": b"old"})
    mount.sync()
    files = {"small": SOUND, "large": os.urandom(MIB) + SOUND}
    line.victim = SOUND
    write(mount.path, files)
    os.link(mount.path / "small", mount.path / "link")
    assert stagefs("sync", mount.path).returncode == 1
    assert published(store) == {"small": b"old"}

    # The record, and then its note.
    for victim in b'"holder"', b'"outcome"':
        records, line.hits, line.victim = hidden(store, "log"), 0, victim
        stagefs("sync", mount.path, "--timeout", 0.2)
        wait_until(lambda: line.hits >= 2)
        assert victim != b'"holder"' or hidden(store, "log") == records
    line.victim = None
    files["link"] = SOUND
    assert read(mount.cold().path) == published(store) == files
    assert stagefs("verify", mount.path, "--deep").returncode == 0
    assert checks_in_notes(store) == {checked}

    line.bad_downloads, line.uploads = 1, []
    write(mount.path, {"damaged on the way back": b"only " + SOUND})
    mount.sync()
    assert (line.bad_downloads, len(line.uploads)) == (0, 1)


@pytest.mark.only("webdav")
def test_damage_on_a_store_that_renames(line, new_mount, store):
    mount = new_mount(on=line.store).start()
    check_that_nothing_damaged_gets_its_name(line, mount, store, "readback")


@pytest.mark.only("s3")
def test_damage_on_a_bucket_that_checks_no_hash(line, new_mount, store):
    mount = new_mount(on=line.store).start()
    check_that_nothing_damaged_gets_its_name(line, mount, store, "etag")


@pytest.mark.only("webdav")
def test_bad_downloads_do_not_lose_a_file_that_outgrew_the_cache(line, new_mount, store):
    mount = new_mount("cache_size=16M", on=line.store).start()
    data = SOUND + os.urandom(18 * MIB)
    with open(mount.path / "f", "wb", buffering=0) as file:
        file.write(data)
        line.bad_downloads = 1000
    assert stagefs("sync", mount.path).returncode == 1 and published(store) == {}
    line.bad_downloads = 0
    mount.sync()
    assert published(store) == {"f": data}


@pytest.mark.only("webdav")
def test_verify_size_reads_no_file_back(line, new_mount, store):
    mount = new_mount("verify=size", on=line.store).start()
    write(mount.path, {"f": SOUND})
    mount.sync()
    assert line.uploads and not line.downloads and checks_in_notes(store) == {"size"}


@pytest.mark.stores("dir", "ftp", "ftpes", "sftp", "webdavs")
def test_only_a_plain_connection_is_read_back(held, store):
    held.inject("none", "get", ".stagefs/")
    write(held.path, {"f": SOUND})
    held.sync()
    plain = store.url.startswith(("ftp:", "webdav:"))
    assert len(held.calls()) == (3 if plain else 0)  # the file, the record and the note
    assert checks_in_notes(store) == {"readback" if plain else "size"}


@pytest.mark.only("webdav")
def test_a_damaged_download_is_not_taken_for_an_outside_write(line, new_mount, store):
    mount = new_mount("refresh=0", on=line.store).start()
    write(mount.path, {"f": SOUND})
    mount.sync()
    os.utime(store.root / "f", (10**9, 10**9))
    line.bad_downloads = 1
    wait_until(lambda: os.listdir(mount.path) and not line.bad_downloads)
    assert read(mount.path) == {"f": SOUND}
    assert "outside-write" not in stagefs("log", mount.path).stdout
