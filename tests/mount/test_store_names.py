"""Names that a server takes for one, and objects that the mount cannot show."""

import os
import re
import shutil
from unicodedata import normalize
from urllib.parse import quote, unquote, urlsplit

import pytest

from http_relay import Relay
from mounts import published, read, write
from servers_tls import Webdav

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def respelling(form):
    return lambda directory, name: normalize(form, name)


def ignoring(fold):
    def spell(directory, name):
        present = os.listdir(directory) if directory.is_dir() else []
        return next((other for other in present if fold(other) == fold(name)), name)

    return spell


SERVERS = {
    "composes": (respelling("NFC"), COMPOSED, DECOMPOSED),
    "decomposes": (respelling("NFD"), COMPOSED, DECOMPOSED),
    "ignores form": (ignoring(lambda name: normalize("NFD", name)), DECOMPOSED, COMPOSED),
    "ignores both": (
        ignoring(lambda name: normalize("NFD", name).casefold()),
        "stra\u00dfe-" + COMPOSED,
        "STRASSE-" + DECOMPOSED,
    ),
    "compares capitals": (ignoring(str.upper), "i", "\u0131"),
    "drops dots": (lambda directory, name: name.rstrip(". "), "name", "name."),
}


@pytest.fixture
def dav(serve):
    return serve(Webdav)


@pytest.fixture
def relay(dav, stack, new_mount):
    return stack.enter_context(Relay(dav))


def spelled_by(spell, home):
    def on_server(address):
        names = []
        for name in unquote(urlsplit(address).path).split("/")[2:]:
            names.append(name and spell(home.joinpath(*names), name))
        return quote("/".join(["/dav", *names]))

    def bend(exchange):
        asked, exchange.path = exchange.path, on_server(exchange.path)
        if "destination" in exchange.fields:
            exchange.fields["destination"] = on_server(exchange.fields["destination"])
        status, fields, body = exchange.pass_on()
        if status == 207 and exchange.fields["depth"] == "0":
            body = re.sub(rb"(?<=href>)/[^<]*", asked.encode(), body)
        return status, fields, body

    return bend


@pytest.mark.stores("dir")
@pytest.mark.parametrize("server", SERVERS)
def test_twins_stay_apart(dav, relay, new_mount, server):
    spell, first, second = SERVERS[server]
    relay.bend = spelled_by(spell, dav.home)
    found = spell(dav.root, first)
    dav.put(f"found/{found}", b"found")
    mount = new_mount(on=relay.store).start()
    kept = {f"files/{first}": b"1", f"folders/{first}/f": b"2"}
    twins = {f"files/{second}": b"3", f"folders/{second}/f": b"4"}
    twins[f"found/{second if found == first else first}"] = b"5"
    for files in kept, twins:
        write(mount.path, files)
        mount.sync()
    kept[f"found/{found}"] = b"found"
    assert read(mount.cold().path) == kept | twins
    for name in twins:
        os.unlink(mount.path / name)
    os.rmdir(mount.path / "folders" / second)
    mount.sync()
    assert read(mount.cold().path) == kept
    assert sorted(published(dav).values()) == sorted(kept.values())


@pytest.mark.stores("dir")
def test_letter_case_counts_where_only_the_form_does_not(dav, relay, new_mount):
    relay.bend = spelled_by(respelling("NFC"), dav.home)
    mount = new_mount(on=relay.store).start()
    for turn in b"1", b"2":
        write(mount.path, files := {"a": b"a" + turn, "A": b"A" + turn, "d/f": turn, "D/f": b""})
        mount.sync()
        assert published(dav) == files
    write(mount.path, {DECOMPOSED: b"3"})
    mount.sync()
    assert dav.get(COMPOSED) == b"3"


@pytest.mark.stores("dir")
def test_twins_that_were_made_before_the_probe(dav, relay, new_mount):
    mount = new_mount(on=relay.store).start()
    os.listdir(mount.path)
    mount.stop()
    relay.bend = lambda exchange: (503, {}, b"")
    write(mount.start().path, files := {COMPOSED: b"1", DECOMPOSED: b"2"})
    relay.bend = spelled_by(respelling("NFC"), dav.home)
    mount.sync()
    assert read(mount.cold().path) == files and len(published(dav)) == 2


@pytest.mark.stores("dir")
def test_a_name_that_was_respelled_on_the_store_is_not_shown_twice(dav, relay, new_mount):
    relay.bend = spelled_by(ignoring(str.casefold), dav.home)
    mount = new_mount(on=relay.store).start()
    write(mount.path, {"name": b"1"})
    mount.stop()
    os.rename(dav.root / "name", dav.root / "NAME")
    assert list(read(mount.start().cold().path).values()) == [b"1"]


@pytest.mark.stores("dir")
@pytest.mark.parametrize("name", [".hidden", "refused"])
def test_webdav_deletes_no_directory_that_hides_something(dav, relay, new_mount, name):
    def bend(exchange):
        status, fields, body = exchange.pass_on()
        if status == 207 and exchange.fields["depth"] == "1":
            member = rb"(?s)<D:response[^>]*>\s*<D:href>[^<]*/\.(?!stagefs)[^</]*<.*?</D:response>"
            body = re.sub(member, b"", body).replace(b"/refused<", b"/re%2Ffused<")
        return status, fields, body

    relay.bend = bend
    dav.put(f"d/{name}", b"theirs")
    mount = new_mount(on=relay.store).start()
    os.rmdir(mount.path / "d")
    mount.sync()
    assert b"theirs" in map(dav.get, dav.keys())


@pytest.mark.stores("s3", "garage")
@pytest.mark.parametrize("action", ["rename", "remove", "replace"])
def test_objects_that_look_like_markers_but_hold_bytes(new_mount, store, action):
    theirs = {"d/": b"1", "d/inner/": b"2", "d_$folder$": b"3", "d/file": b"4"}
    for key, data in (theirs | {"d/file/below": b"", "d/empty/": b""}).items():
        if key != "d/file/below" or store.name == "garage":
            store.put(key, data)
    if store.name != "garage":
        del theirs["d/file"]
    mount = new_mount().start()
    if action == "rename":
        os.rename(mount.path / "d", mount.path / "e")
    else:
        shutil.rmtree(mount.path / "d")
    if action == "replace":
        write(mount.path, {"d": b"now a file"})
    mount.sync()
    assert {key: store.get(key) for key in theirs} == theirs
    assert store.get("d/empty/") is None
    if action == "replace":
        assert (mount.cold("refresh=0").path / "d").read_bytes() == b"now a file"
