"""FTP servers that read names in a code page, or change their Unicode form."""

import os
import re
import shutil
from unicodedata import normalize

import pytest

import test_ftp_servers
from mounts import published, read, write
from servers import Vsftpd
from servers_ftp import Pyftpdlib
from servers_tls import ExplicitFtps, ImplicitFtps

client = test_ftp_servers.client
relay_to, mount_of = test_ftp_servers.relay_to, test_ftp_servers.mount_of
REQUEST = b"OPTS UTF8 ON"
FILES = {"grüße/été": b"1", "grüße/plain": b"2", "plain/日本": b"3", "naïve": b"4"}
COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def garbled(name):
    return name.encode().decode("latin-1")


def act_as_iis(relay, grants=lambda session: True):
    """Its disk has Unicode, and a connection has Latin-1 until it is granted UTF-8."""

    def command(session, line):
        if line == REQUEST:
            session.has_utf8 = grants(session)
            return b"200 On" if session.has_utf8 else b"501 Not now"
        return line if hasattr(session, "has_utf8") and session.has_utf8 else encoded(line)

    def encoded(line):
        return line.decode("latin-1").encode()

    def output(session, text):
        has_utf8 = getattr(session, "has_utf8", False)
        return text if has_utf8 else text.decode().encode("latin-1", "replace")

    relay.command, relay.reply, relay.listing = command, output, output
    return relay


def test_names_arrive_as_they_are(relay_to, mount_of):
    relay = act_as_iis(relay_to(Vsftpd))
    relay.real.put("gefunden/größer", b"5")
    mount = mount_of(relay.store).start()
    for name, data in FILES.items():
        relay.hang_up()
        write(mount.path, {name: data})
        mount.sync()
    assert published(relay.real) == FILES | {"gefunden/größer": b"5"} == read(mount.cold().path)


@pytest.mark.parametrize("how", ["while idle", "at the command"])
def test_every_kind_of_call_asks_again_on_a_new_connection(relay_to, client, how):
    relay = act_as_iis(relay_to(Vsftpd))
    call, usual = client(relay.store), relay.command

    def hang_up_once(session, line):
        relay.command = usual
        session.hang_up()
        return b"NOOP"

    calls = "mkdir ü", "put ü/é 3", "stat ü/é", "get ü/é 1 -1", "list ü", "rename ü/é ü/ö"
    for line in "connect", *calls:
        if how == "while idle":
            relay.hang_up()
        elif line != "connect":
            relay.command = hang_up_once
        assert call(line).kind == "ok", line
    assert relay.real.keys() == ["ü/ö"] and len(relay.sessions) > len(calls)


@pytest.mark.parametrize("first", [b"FEAT", b"CLNT stagefs"])
def test_a_server_that_wants_an_introduction(relay_to, client, first):
    relay = act_as_iis(relay_to(Pyftpdlib), lambda session: first in session.lines)
    call = client(relay.store)
    for name in "é", "ü":
        assert call(f"put {name} 1").kind == "ok"
        relay.hang_up()
    assert relay.real.keys() == ["é", "ü"]


def test_a_connection_that_is_refused_utf8_is_not_used(relay_to, client):
    answers = []
    relay = act_as_iis(relay_to(Vsftpd), lambda session: answers.pop() if answers else True)
    relay.real.put("é", b"1")
    call = client(relay.store)
    assert call("stat é").kind == "ok"
    answers.append(False)
    relay.hang_up()
    assert [call("stat é").kind, call("stat é").kind] == ["retryable", "ok"]


def test_a_connection_that_was_refused_before_the_first_grant_is_dropped(relay_to, mount_of):
    relay = act_as_iis(relay_to(Pyftpdlib), lambda session: session is not relay.sessions[0])
    files = {f"é{number}": b"1" for number in range(20)}
    mount = mount_of(relay.store, "connections=3").start()
    write(mount.path, files)
    mount.sync()
    assert published(relay.real) == files


def test_a_server_that_learns_utf8_under_a_running_mount(relay_to, mount_of):
    has_utf8 = []
    relay = act_as_iis(relay_to(Vsftpd), lambda session: bool(has_utf8))
    mount = mount_of(relay.store, "refresh=0").start()
    write(mount.path, {"é": b"1"})
    mount.sync()
    has_utf8.append(True)
    relay.hang_up()
    write(mount.path, {"ü": b"2"})
    mount.sync()
    assert published(relay.real) == {garbled("é"): b"1", garbled("ü"): b"2"}
    assert read(mount.path) == {"é": b"1", "ü": b"2"} and "code page" in mount.said()


def test_a_login_directory_beyond_ascii(relay_to, client):
    relay = act_as_iis(relay_to(Pyftpdlib))
    output = relay.reply
    relay.reply = lambda session, line: output(session, line.replace(b'"/"', '"/jörg"'.encode()))
    (relay.real.home / "jörg/volume-1").mkdir(parents=True)
    assert client(relay.store)("put é 1").kind == "ok"
    assert os.listdir(relay.real.home / "jörg/volume-1") == ["é"]


@pytest.mark.parametrize("kind", [ExplicitFtps, ImplicitFtps])
def test_utf8_is_asked_for_under_tls(serve, client, tmp_path, kind):
    log = tmp_path / "commands"
    server = serve(kind, xferlog_enable="YES", log_ftp_protocol="YES", vsftpd_log_file=log)
    url = server.url.replace("ftpes:", "ftp:")  # which logs in anew once TLS is offered
    call = client(server, url=url)
    for _ in range(2):
        assert call("put é 1").kind == "ok"
        server.stop()
        server.start()
    commands = re.findall(r'FTP command: .*?, "(PASS|OPTS UTF8 ON|STOR)', log.read_text("latin-1"))
    assert commands == ["PASS", REQUEST.decode(), "STOR"] * 2


@pytest.fixture
def old_volume(relay_to, mount_of):
    """Written without UTF-8, as the first release did. Its mount is stopped."""
    has_utf8 = []
    relay = act_as_iis(relay_to(Vsftpd), lambda session: bool(has_utf8))
    mount = mount_of(relay.store, "refresh=0").start()
    write(mount.path, FILES)
    os.chmod(mount.path / "naïve", 0o741)
    mount.stop()
    assert published(relay.real) == {garbled(name): data for name, data in FILES.items()}
    has_utf8.append(True)
    relay.mount = mount
    return relay


def test_a_volume_in_the_code_page_stays_whole(old_volume):
    """Each mount finds that out anew, and checks what the one before has written."""
    mount, server, files = old_volume.mount, old_volume.real, dict(FILES)
    directory = "plain"
    for start in "warm", "cold", "offline", "following":
        if start in ("cold", "following"):
            mount.forget()
        if start == "offline":
            server.stop()
        mount.log.unlink()
        mount.start(*(["ro"] if start == "following" else []))
        server.start()
        assert read(mount.path) == files, start
        assert (mount.path / "naïve").stat().st_mode & 0o777 == 0o741
        if start != "following":
            os.rename(mount.path / directory, mount.path / f"grüße/{start}é")
            files[f"grüße/{start}é/日本"] = files.pop(f"{directory}/日本")
            directory = f"grüße/{start}é"
            mount.sync()
        assert published(server) == {garbled(name): data for name, data in files.items()}
        assert "code page" in mount.said() and not mount.status()["notices"]
        mount.stop()


def test_a_copy_with_the_true_names_gets_utf8(old_volume):
    server = old_volume.real
    for name in "grüße", "plain":
        shutil.move(server.root / garbled(name), server.root / name)
    for name in FILES:
        directory, last = os.path.split(name)
        os.rename(server.root / directory / garbled(last), server.root / name)
    assert read(old_volume.mount.start().path) == FILES
    assert "code page" not in old_volume.mount.said()


def test_a_root_in_the_code_page(relay_to, client):
    relay = act_as_iis(relay_to(Vsftpd))
    relay.real.put(garbled("büro/é"), b"old")
    relay.real.put("café/é", b"new")
    for root, content in ("büro", "old"), ("café", "new"):
        assert client(relay.store, url=f"{relay.store.url}/{root}")("get é 0 -1").text == content


@pytest.mark.parametrize("kind, form", [(Vsftpd, "NFC"), (Pyftpdlib, "NFD")])
def test_a_server_that_respells_names_makes_no_twins(relay_to, mount_of, kind, form):
    relay = relay_to(kind)
    relay.command = lambda session, line: normalize(form, line.decode()).encode()
    first, second = (DECOMPOSED, COMPOSED) if form == "NFC" else (COMPOSED, DECOMPOSED)
    relay.real.put(f"found/{second}", b"0")
    mount = mount_of(relay.store, "refresh=0").start()
    kept = {f"files/{first}": b"1", f"folders/{first}/f": b"2", f"moved/{first}": b"3"}
    twins = {f"files/{second}": b"4", f"folders/{second}/f": b"5", f"found/{first}": b"6"}

    def check(expected):
        mount.sync()
        assert read(mount.path) == expected == read(mount.cold().path)
        assert sorted(published(relay.real).values()) == sorted(expected.values())

    write(mount.path, kept | {"file": b"7", "folder/f": b"8", f"renamed/{first}/f": b"9"})
    mount.sync()
    write(mount.path, twins)
    os.rename(mount.path / "file", mount.path / "moved" / second)
    os.rename(mount.path / "folder", mount.path / "renamed" / second)
    kept |= {f"found/{second}": b"0", f"renamed/{first}/f": b"9"}
    twins |= {f"moved/{second}": b"7", f"renamed/{second}/f": b"8"}
    check(kept | twins)
    for name in twins:
        os.unlink(mount.path / name)
    for parent in "folders", "renamed":
        os.rmdir(mount.path / parent / second)
    check(kept)
    for parent in "files", "folders":
        os.rename(mount.path / parent / first, mount.path / parent / second)
    kept[f"files/{second}"] = kept.pop(f"files/{first}")
    kept[f"folders/{second}/f"] = kept.pop(f"folders/{first}/f")
    check(kept)
