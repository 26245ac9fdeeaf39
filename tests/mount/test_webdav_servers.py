"""WebDAV on nginx, lighttpd and rclone, and behind relays that act out other servers."""

import contextlib
import errno
import hashlib
import os
import random
import unicodedata
from urllib.parse import quote, unquote

import pytest

import test_store_contract as contract
from http_relay import Exchange, Relay
from mounts import MIB, Mount, hidden, published, read, stagefs, write
from servers_dav import Lighttpd, Nginx, RcloneWebdav
from test_store_contract import assert_fails, check_contract
from test_volumes import doctor

client = contract.client
TYPED = 'mimetype.assign = ("" => "application/octet-stream")'
SERVERS = {
    "nginx": (Nginx, {}),
    "nginx that makes parents": (Nginx, {"directives": "create_full_put_path on;"}),
    "lighttpd": (Lighttpd, {}),
    "lighttpd with ETags": (Lighttpd, {"directives": TYPED}),
    "rclone": (RcloneWebdav, {"cache_time": 300}),
}


@pytest.fixture
def mounted(stack, tmp_path):
    def start(server, *options):
        mount = Mount(server, tmp_path / "m", *options)
        return stack.enter_context(contextlib.closing(mount)).start()

    return start


@pytest.mark.parametrize("name", SERVERS)
def test_contract(serve, name):
    kind, settings = SERVERS[name]
    check_contract(serve(kind, **settings))


@pytest.mark.parametrize("kind", [Nginx, Lighttpd, RcloneWebdav])
def test_ordinary_work_without_appending(serve, mounted, kind):
    server, large = serve(kind), random.randbytes(10 * MIB)
    server.put("found", large[: 2 * MIB])
    mount = mounted(server, "cache_size=4M")
    with open(mount.path / "found", "rb") as file:
        assert os.pread(file.fileno(), 9, MIB + 1) == large[MIB + 1 : MIB + 10]
    (mount.path / "a?b #%41").mkdir()
    (mount.path / "a?b #%41/.dot").write_bytes(b"dot")
    (mount.path / "large").write_bytes(large)
    mount.sync()
    (mount.path / "a?b #%41").rename(mount.path / "c&d+;é")
    mount.sync()
    expected = {"found": large[: 2 * MIB], "c&d+;é/.dot": b"dot", "large": large}
    assert stagefs("refresh", mount.cold().path).returncode == 0
    assert published(server) == expected and read(mount.path) == expected


def test_an_outside_edit_within_the_second_of_an_upload_is_kept(serve, mounted):
    server = serve(Nginx)
    mount = mounted(server, "refresh=3600")
    for name in map(str, range(20)):
        (mount.path / name).write_bytes(b"first")
        mount.sync()
        second = (server.root / name).stat().st_mtime // 1
        server.put(name, b"other")
        if (server.root / name).stat().st_mtime // 1 == second:
            break
    (mount.path / name).write_bytes(b"later")
    stagefs("sync", mount.path)
    kept = {data for key, data in published(server).items() if key.split(".")[0] == name}
    assert kept == {b"other", b"later"}


def test_nginx_without_dav_ext_is_refused(serve):
    assert "nginx needs the module dav_ext" in str(doctor(serve(Nginx, dav_ext=False), status=1))


def test_a_file_beyond_the_limit_of_nginx_waits_until_that_is_raised(serve, mounted):
    server, data = serve(Nginx, limit="1m"), random.randbytes(2 * MIB)
    mount = mounted(server)
    (mount.path / "large").write_bytes(data)
    (mount.path / "small").write_bytes(b"small")
    done = stagefs("sync", mount.path)
    assert done.returncode == 1 and "client_max_body_size" in done.stderr
    assert server.get("small") == b"small" and server.get("large") is None
    server.stop()
    config = server.work_dir / "server.conf"
    config.write_text(config.read_text().replace("size 1m", "size 0"))
    server.start()
    mount.sync()
    assert server.get("large") == data


@pytest.mark.parametrize("kind", [Nginx, Lighttpd])
def test_a_move_that_was_done_is_absent_and_no_conflict(serve, client, kind):
    server = serve(kind)
    server.put("target", b"x")
    call = client(server)
    assert call("probe").kind == "ok" and hidden(server, "stage") == []
    assert call("rename source target").kind == "absent"


@pytest.fixture
def behind(serve, stack):
    """lighttpd behind a relay."""
    return lambda bend: stack.enter_context(Relay(serve(Lighttpd), bend)).store


def refuse_directory_moves(exchange):
    if exchange.command == "MOVE" and exchange.path.endswith("/"):
        return 409, {}, b""


def ignore_ranges(exchange):
    exchange.fields.pop("range", None)


@pytest.mark.parametrize(
    "bend, words", [(refuse_directory_moves, "rename directories"), (ignore_ranges, "honour Range")]
)
def test_doctor_fails_a_server_that_a_mount_would_fail_on(behind, bend, words):
    assert words in str(doctor(behind(bend), status=1))


def test_a_download_with_another_etag_has_the_stamp_of_propfind(behind, client):
    def bend(exchange):
        status, fields, body = exchange.pass_on()
        return status, fields | {"etag": '"of-the-cache"'}, body

    assert client(behind(bend))("probe").kind == "ok"


def test_a_file_that_is_replaced_between_propfind_and_get(behind, client):
    def bend(exchange):
        if exchange.command == "GET":
            server.put("new", b"new")
            (server.root / "new").replace(server.root / "file")

    server = behind(bend)
    server.put("file", b"old")
    assert_fails(client(server)("get file 0 -1"), "retryable", "changed while it was read")


def test_the_hash_that_nextcloud_tells_is_compared(behind, client):
    def bend(exchange):
        if exchange.fields.get("x-hash") == "sha256":
            if exchange.path.endswith("spoiled"):
                exchange.body = exchange.body[::-1]
            status, fields, body = exchange.pass_on()
            told = {"X-Hash-SHA256": hashlib.sha256(exchange.body).hexdigest()}
            return status, fields | told, body

    call = client(behind(bend))
    assert [call("put sound 99").kind, call("put spoiled 99").kind] == ["ok", "damaged"]


def test_twins_stay_apart_where_names_are_composed(behind, mounted):
    def composed(address):
        return quote(unicodedata.normalize("NFC", unquote(address)), safe="/:")

    def bend(exchange):
        exchange.path = composed(exchange.path)
        if "destination" in exchange.fields:
            exchange.fields["destination"] = composed(exchange.fields["destination"])

    server, files = behind(bend), {"caf\u00e9": b"1", "cafe\u0301": b"2", "u\u0308ber": b"3"}
    mount = mounted(server)
    for name, data in files.items():
        (mount.path / name).write_bytes(data)
        mount.sync()
    mount.cold()
    assert read(mount.path) == files
    (mount.path / "cafe\u0301").unlink()
    mount.sync()
    assert server.get("caf\u00e9") == b"1" and server.get("\u00fcber") == b"3"


def test_a_replacement_outlasts_locks_and_a_move_that_breaks_in_two(behind, mounted):
    """sabre/dav deletes the target of an overwriting MOVE first, and may then fail."""
    refusals, kept = [], []

    def bend(exchange):
        if not refusals or not exchange.fields.get("destination", "").endswith("/doc"):
            return None
        if exchange.fields.get("overwrite") != "F":
            server.delete("doc")
        kept.append(b"monday" in map(server.get, server.keys()))
        return refusals.pop(), {}, b""

    server = behind(bend)
    mount = mounted(server)
    (mount.path / "doc").write_bytes(b"monday")
    mount.sync()
    refusals += [423, 425, 500]
    (mount.path / "doc").write_bytes(b"tuesday")
    mount.sync()
    assert kept == [True] * 3 and server.get("doc") == b"tuesday"


def move_all_but(server, exchange, stuck, status):
    """Moves a directory one member at a time, as RFC 4918 has it for a member that cannot move."""
    source = server.root / exchange.key.strip("/")
    target = server.root / exchange.fields["destination"].split("/", 4)[4]
    if exchange.fields.get("overwrite") == "F" and target.exists():
        return 412, {}, b""
    if source == stuck:
        return status, {}, b""
    for path in source, *sorted(source.rglob("*")):
        moved = target / path.relative_to(source)
        if path.is_dir():
            moved.mkdir()
            os.chown(moved, path.stat().st_uid, path.stat().st_gid)
        elif path != stuck:
            path.rename(moved)
    for path in sorted(source.rglob("*"), reverse=True):
        if not stuck.is_relative_to(path):
            path.rmdir()
    inner = f"<href>{exchange.path}/member</href><status>HTTP/1.1 {status} No</status>"
    return 207, {}, f'<multistatus xmlns="DAV:"><response>{inner}</response></multistatus>'.encode()


@pytest.mark.parametrize("stuck", ["a", "sub/z"])
@pytest.mark.parametrize("status", [423, 403])
def test_a_directory_that_moves_only_in_part(behind, mounted, stuck, status):
    refusals = []

    def bend(exchange):
        path, source = server.root / "old" / stuck, server.root / exchange.key
        if exchange.command == "MOVE" and refusals and path.is_relative_to(source):
            return move_all_but(server, exchange, path, refusals.pop())

    server, names = behind(bend), ["a", "b", "sub/y", "sub/z"]
    mount = mounted(server)
    write(mount.path, {f"old/{name}": name.encode() for name in names})
    mount.sync()
    refusals += [status] * (2 if status == 423 else 99)
    (mount.path / "old").rename(mount.path / "new")
    if status == 403:
        assert stagefs("sync", mount.path).returncode == 1
        assert published(server) == {f"old/{name}": name.encode() for name in names}
        refusals.clear()
    mount.sync()
    expected = {f"new/{name}": name.encode() for name in names}
    assert published(server) == expected and not (server.root / "old").exists()
    assert read(mount.cold().path) == expected


def test_a_proxy_that_refuses_to_be_asked_before_a_body(behind, client, monkeypatch):
    def refuse(exchange):
        asked.append(exchange.path)
        exchange.send_error(417)

    asked = []
    monkeypatch.setattr(Exchange, "handle_expect_100", refuse)
    server = behind(lambda exchange: None)
    outcome = client(server)(f"put large {4 * MIB}")
    assert outcome.kind == "ok", outcome
    assert len(asked) == 1 and len(server.get("large")) == 4 * MIB


def test_a_large_body_that_is_refused_at_once(serve, client):
    call = client(serve(Nginx, limit="1m"))
    assert call("probe").kind == "ok"
    assert call(f"put large {6 * MIB}")[:2] == ("permanent", errno.EFBIG)
