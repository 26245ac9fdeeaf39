"""Habits of servers that could cost a file: hidden names, caches, and renames that do too much."""

import os
import threading
import time

import pytest

import test_ftp_servers
import test_webdav_servers
from http_relay import Relay
from mounts import hidden, published, read, stagefs, wait_until, write
from servers_cloud import RcloneSftp
from servers_dav import Lighttpd, RcloneWebdav
from servers_ftp import RcloneFtp
from test_transactions import expect

client = test_ftp_servers.client
relay_to, mounted = test_ftp_servers.relay_to, test_webdav_servers.mounted
on_nginx = pytest.mark.only("nginx")


@on_nginx
def test_dot_files_that_no_listing_shows(held, store):
    """So many steps in one directory ask a listing instead of each name."""
    ours = {f"d/.{number}": b"ours" for number in range(20)}
    write(held.path, {"d/.0": b"first"})
    held.sync()
    store.put("d/.7", b"in the way")
    write(held.path, ours)
    assert stagefs("sync", held.path).returncode == 3
    (copy,) = published(store).keys() - ours.keys()
    assert published(store) == ours | {copy: b"in the way"}
    store.delete(copy)
    assert read(held.cold("refresh=0").path) == ours
    assert [stagefs(word, held.path).returncode for word in ("verify", "gc")] == [0, 0]
    store.put("d/.theirs", b"theirs")
    for name in ours:
        os.unlink(held.path / name)
    held.sync()
    assert published(store) == {"d/.theirs": b"theirs"}
    os.rmdir(held.path / "d")
    held.sync()
    assert stagefs("gc", held.path).returncode == 0
    assert b"theirs" in map(store.get, store.keys())


@on_nginx
def test_only_a_directory_of_the_user_is_kept_for_its_hidden_names(client, store):
    """One is in staging while it changes places with another."""
    call = client(store)
    store.put(".stagefs/stage/0123-4567-8/sub/.theirs", b"theirs")
    for key in ".stagefs/stage/0123-4567-8/sub", ".stagefs-scratch-1", ".stagefs/stage/0123-trash":
        (store.root / key).mkdir(exist_ok=True)
        assert call(f"rmdir {key}").kind == "ok"
    (kept,) = store.root.glob(".stagefs/removed-*")
    assert read(kept) == {".theirs": b"theirs"}


@on_nginx
def test_a_late_deletion_cannot_make_its_trash_again(new_mount, store, stack):
    def bend(exchange):
        if exchange.command == "MOVE" and exchange.path.endswith("/doc") and not late.is_set():
            reached.set()
            late.wait()
            reply = exchange.pass_on()
            landed.set()
            return reply

    reached, late, landed = (threading.Event() for _ in range(3))
    zombie = new_mount("lease=0.3", on=stack.enter_context(Relay(store, bend)).store).start()
    stack.callback(late.set)
    write(zombie.path, {"doc": b"old"})
    zombie.sync()
    os.unlink(zombie.path / "doc")
    assert reached.wait(60)
    heir = new_mount("takeover").start()
    write(heir.path, {"doc": b"the successor's"})
    heir.sync()
    late.set()
    assert landed.wait(60) and published(store) == {"doc": b"the successor's"}


@pytest.mark.stores("dir")
def test_a_takeover_that_died_after_its_mark_still_closes_the_trash(faulty, new_mount, store):
    faulty.kill()
    faulty.start("lease=0.3").hold().inject("stall", "put", "done/")
    write(faulty.path, {"doc": b"1"})
    faulty.let_go()
    wait_until(faulty.calls)
    faulty.kill()
    (trash,) = store.root.glob(".stagefs/stage/*-trash")
    heir = new_mount("takeover", faulty=True)
    heir.inject("die", "mkdir", "-trash")
    assert heir.try_start() < 0 and trash.exists()
    heir.heal()
    heir.start()
    assert not trash.exists()


@on_nginx
def test_a_writer_whose_trash_was_blocked_may_come_back(new_mount, store):
    first = new_mount().start()
    write(first.path, {"doc": b"1"})
    first.sync()
    first.kill()
    new_mount("takeover", "lease=0.3").start().stop()
    assert len(hidden(store, "stage")) == 1
    write(first.start().path, {"doc": b"2"})
    first.sync()
    assert published(store) == {"doc": b"2"} and hidden(store, "stage") == []


@on_nginx
def test_directories_that_a_crash_has_left_in_staging_are_swept(mount, store):
    mount.sync()
    stage = store.root / ".stagefs/stage"
    (trash,) = stage.glob("*-trash")
    writer = trash.name.removesuffix("-trash")
    ours = ["probe-1/first", "probe-1/lacking/file", f"{writer}-2-record/record.jsonl"]
    others = {"probe-2/file": b"in use", "0123-record/record.jsonl": b"", "0123-trash-4/5": b""}
    write(stage, dict.fromkeys(ours, b"") | others)
    os.utime(stage / "probe-1", (time.time() - 7200,) * 2)
    assert stagefs("gc", mount.path).returncode == 0
    assert read(stage) == others and len(os.listdir(stage)) == len(others) + 1


@pytest.mark.parametrize("kind", [RcloneWebdav, RcloneFtp, RcloneSftp])
def test_a_cache_of_listings_makes_no_file_its_own_copy(serve, mounted, tmp_path, kind):
    server = serve(kind, cache_time=300)
    mount = mounted(server)
    write(mount.path, {"d/f": b"the only one"})
    mount.sync()
    source, copy = server.root / "d/f", mount.path / "d/f"
    expect(2, "failed", "remove", source, "--after", copy)
    expect(2, "failed", "promote", source, copy)
    write(tmp_path, {"other": b"the only one"})
    expect(0, "done", "remove", tmp_path / "other", "--after", copy)
    mount.stop()
    mount.start("ro")  # which can make no entry on the store
    assert stagefs("remove", source, "--after", copy).returncode not in (0, 2)
    assert published(server) == {"d/f": b"the only one"}


@pytest.mark.parametrize("kind", [RcloneFtp, RcloneSftp])
def test_rclone_is_not_asked_to_rename_over_a_file(serve, client, kind):
    """It would delete the target first, and may then fail."""
    server = serve(kind)
    server.put("old", b"old")
    server.put("new", b"new")
    call = client(server)
    assert [call("probe").kind, call("rename new old").kind] == ["ok", "conflict"]
    assert published(server) == {"old": b"old", "new": b"new"} and hidden(server, "stage") == []


@pytest.mark.parametrize("kind", [RcloneWebdav, RcloneSftp])
def test_names_outlast_the_cache_of_rclone(serve, mounted, kind):
    server, files = serve(kind), {"a\tb/c\nd": b"1", "a\u201bb": b"2", "a:b?": b"3"}
    mount = mounted(server, "refresh=0")
    write(mount.path, files)
    mount.sync()
    server.put("found", b"4")
    assert read(mount.path) == files | {"found": b"4"} and server.get("a:b?") == b"3"


def test_nextcloud_is_known_to_answer_from_its_database(serve, stack, mounted):
    def bend(exchange):
        if exchange.command == "PROPFIND" and "scratch-" in exchange.path:
            if exchange.path.rstrip("/") not in made:
                return 404, {}, b""
        made.add(exchange.path.rstrip("/"))
        status, fields, body = exchange.pass_on()
        return status, fields | {"OC-FileId": "00000007oc"} if status == 201 else fields, body

    made, server = set(), serve(Lighttpd)
    mount = mounted(stack.enter_context(Relay(server, bend)).store)
    write(mount.path, {"f": b"the only one"})
    mount.sync()
    expect(2, "failed", "remove", server.root / "f", "--after", mount.path / "f")


def test_a_crash_in_the_middle_of_a_replacement_on_rclone(relay_to, mounted):
    def command(session, line):
        if line.startswith(b"RNTO") and line.endswith(b"/doc"):
            contents.extend(map(relay.real.get, relay.real.keys()))
            return b"451 Not now"
        return line

    relay, contents = relay_to(RcloneFtp), []
    usual, mount = relay.command, mounted(relay.store, "lease=0.3")
    write(mount.path, {"doc": b"old"})
    mount.sync()
    relay.command = command
    write(mount.path, {"doc": b"new"})
    wait_until(lambda: contents)
    mount.kill()
    assert published(relay.real) == {} and {b"old", b"new"} <= set(contents)
    relay.command = usual
    mount.forget()
    mount.start("takeover").sync()
    assert published(relay.real) == read(mount.path) == {"doc": b"new"}
