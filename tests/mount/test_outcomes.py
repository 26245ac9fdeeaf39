"""An outcome is done, or a refusal with nothing changed, or status 75 or 4. Done is for good."""

import json
import os
import subprocess

import pytest

import servers
from mounts import STAGEFS, published, read, stagefs, wait_until, write
from test_transactions import expect, expect_applied, lines, on_dir, sha256


def rename(path, to):
    return lines(dict(op="rename", path=path, to=to))


def refuse(faulty, name):
    faulty.inject("refuse", "copy" if faulty.store.has_objects else "rename", name)


def started(*words, **more):
    return int(stagefs(*words, "--no-wait", **more).stdout)


def replace_target_of_stalled_promotion(faulty, tmp_path):
    write(tmp_path, {"input": b"1"})
    faulty.inject("stall", "rename", "target")
    number = started("promote", tmp_path / "input", faulty.path / "target")
    wait_until(faulty.calls)
    write(faulty.path, {"target": b"later"})
    return number


@pytest.fixture
def inbox(new_mount, tmp_path):
    """A second volume, which has the file orders."""
    store = servers.Directory(tmp_path / "inbox")
    store.put("orders", b"first")
    return new_mount(on=store, faulty=True).start()


@pytest.mark.parametrize("command", ["run", "tx", "apply", "promote", "restore"])
@on_dir
def test_a_refused_step_is_applied_and_not_failed(faulty, store, command):
    top = faulty.path
    write(top, {"a": b"1"})
    faulty.sync()
    clone = stagefs("tx", "begin", top).stdout.strip()
    os.rename(f"{clone}/a", f"{clone}/forbidden")
    words = {
        "run": [top, "--", "mv", "a", "forbidden"],
        "tx": ["commit", clone],
        "apply": [top],
        "promote": [top / "a", top / "forbidden"],
        "restore": [top / "a", "--at", "now", "--to", top / "forbidden"],
    }[command]
    refuse(faulty, "forbidden")
    report = expect_applied(command, *words, input=rename("a", "forbidden"), cause="550")
    expect_applied("status", top, report["id"], status=0, cause="550")
    if command in ("tx", "promote"):
        expect_applied(command, *words, cause="550")
    faulty.heal()
    assert expect(0, "done", "wait", top, report["id"])["applied"]
    assert published(store) == read(top) and store.get("forbidden") == b"1"


def test_done_outlasts_later_trouble_with_the_same_file(faulty, new_mount):
    write(faulty.path, {"a": b"1"})
    number = started("apply", faulty.path, input=rename("a", "b"))
    faulty.sync()
    refuse(faulty, "forbidden")
    os.rename(faulty.path / "b", faulty.path / "forbidden")
    assert stagefs("sync", faulty.path).returncode == 1
    expect(0, "done", "status", faulty.path, number)
    faulty.kill()
    expect(0, "done", "wait", faulty.start().path, number)
    new_mount("takeover").start()
    stagefs("sync", faulty.path)
    expect(0, "done", "wait", faulty.path, number)


@pytest.mark.parametrize("op", ["rename", "copy", "exchange"])
def test_an_operation_that_lost_its_source_is_never_done(new_mount, store, op):
    store.put("a", b"never read")
    store.put("b", b"other")
    mount = new_mount("refresh=1h").start()
    os.listdir(mount.path)
    mount.sync()
    store.delete("a")
    item = dict(op=op, path="b", to="a") if op == "exchange" else dict(op=op, path="a", to="c")
    number = expect(4, "incomplete", "apply", mount.path, input=lines(item), cause="is lost")["id"]
    stagefs("sync", mount.path)
    mount.kill()
    expect(4, "incomplete", "wait", mount.start().path, number, cause="is lost")


@on_dir
def test_a_fenced_writer_has_applied_what_it_shows(mount, new_mount):
    write(mount.path, {"a": b"1"})
    mount.sync()
    new_mount("takeover").start()
    number = expect(4, "incomplete", "apply", mount.path, input=rename("a", "b"), cause="/b")["id"]
    expect(0, "incomplete", "status", mount.path, number)
    assert not expect(1, "failed", "apply", mount.path, input=rename("b", "c"))["applied"]
    assert read(mount.path) == {"b": b"1"}


@on_dir
def test_a_daemon_that_dies_after_the_change(faulty, store):
    write(faulty.path, {"a": b"1"})
    faulty.sync()
    faulty.inject("die", "rename", "moved")
    number = expect_applied("promote", faulty.path / "a", faulty.path / "moved")["id"]
    dead = stagefs("wait", faulty.path, number, "--json")
    assert (dead.returncode, dead.stdout) == (75, "")
    faulty.heal()
    faulty.kill()
    expect(0, "done", "wait", faulty.start().path, number)
    assert published(store) == {"moved": b"1"}


@on_dir
@pytest.mark.parametrize("fault", ["signal=KILL", "error=EIO"])
def test_a_change_whose_flush_fails_or_kills_the_daemon(root, mount, tmp_path, fault):
    if not servers.installed("strace"):
        servers.unavailable("strace is missing")
    write(mount.path, {"a": b"1"})
    expect(0, "done", "apply", mount.path, input="")
    rule = ["-e", "trace=fsync,fdatasync", "-e", f"inject=fsync,fdatasync:{fault}"]
    command = ["strace", "-f", "-o", tmp_path / "trace", "-p", str(mount.daemon.pid), *rule]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as tracer:
        try:
            assert b"attached" in tracer.stderr.readline()
            number = expect_applied("apply", mount.path, input=rename("a", "b"))["id"]
        finally:
            tracer.kill()  # a gentle end can hang on the threads of a daemon that is dying
            tracer.communicate()
    mount.kill()
    expect(0, "done", "wait", mount.start().path, number)
    assert read(mount.path) == {"b": b"1"}


@on_dir
def test_a_daemon_that_dies_before_the_change(new_mount, store):
    store.put("unlisted/a", b"1")
    mount = new_mount(faulty=True)
    mount.inject("stall", "list", "unlisted")
    command = [STAGEFS, "apply", mount.start().path, "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(rename("unlisted/a", "b").encode())
        process.stdin.close()
        wait_until(mount.calls)
        mount.kill()
        report = json.load(process.stdout)
    assert (process.returncode, report["applied"], report["id"]) == (75, False, None)


@on_dir
def test_a_promotion_that_has_failed_stays_failed(mount, tmp_path):
    write(mount.path, {"parent": b"a file"})
    write(tmp_path, {"input": b"1"})
    report = expect(1, "failed", "promote", tmp_path / "input", mount.path / "parent/f")
    os.unlink(mount.path / "parent")
    expect(1, "failed", "wait", mount.path, report["id"])
    assert read(mount.path) == {} and (tmp_path / "input").exists()


@on_dir
def test_a_target_that_is_replaced_before_its_check(faulty, tmp_path):
    number = replace_target_of_stalled_promotion(faulty, tmp_path)
    faulty.heal()
    expect(0, "done", "wait", faulty.path, number, cause="source stays")
    assert (tmp_path / "input").exists()


@on_dir
def test_a_source_that_was_replaced_on_its_store(mount, inbox, store):
    assert (inbox.path / "orders").read_bytes() == b"first"
    inbox.sync()
    inbox.store.put("orders", b"the second")
    words = ["promote", inbox.path / "orders", mount.path / "f", "--sha256", sha256(b"first")]
    expect(0, "done", *words, cause="stays")
    assert (store.get("f"), inbox.store.get("orders")) == (b"first", b"the second")


@on_dir
@pytest.mark.parametrize("command", ["promote", "remove"])
def test_a_source_whose_deletion_is_parked(mount, inbox, command):
    write(mount.path, {"copy": b"first"})
    option = ["--after"] if command == "remove" else []
    words = [command, inbox.path / "orders", *option, mount.path / "copy"]
    os.getxattr(inbox.path / "orders", "user.stagefs.sha256")  # while it can still be read
    inbox.inject("refuse", "*", "orders")
    for _ in range(2):
        number = expect_applied(*words, cause="550")["id"]
    home = mount.path if command == "promote" else inbox.path
    expect_applied("wait", home, number, cause="550")
    inbox.heal()
    expect(0, "done", "wait", home, number)
    assert published(inbox.store) == {}


@pytest.mark.only("dir")
def test_no_source_goes_before_a_target_that_was_there_is_flushed(faulty, store, tmp_path):
    write(faulty.path, {"copy": b"1"})
    write(tmp_path, {"input": b"1"})
    faulty.sync()
    faulty.inject("fail", "flush")
    source, copy = tmp_path / "input", faulty.path / "copy"
    for words in (["promote", source, copy], ["remove", source, "--after", copy]):
        assert not expect(75, "retryable", *words)["applied"] and source.exists()


@pytest.mark.stores("s3")
def test_a_rerun_is_not_done_while_the_old_name_is_parked(faulty):
    write(faulty.path, {"source": b"1"})
    faulty.sync()
    faulty.inject("refuse", "remove_many")
    for _ in range(3):
        expect_applied("promote", faulty.path / "source", faulty.path / "target", cause="550")
    faulty.heal()
    expect(0, "done", "promote", faulty.path / "source", faulty.path / "target")


@pytest.mark.parametrize("command", ["restore", "tx", "apply", "run", "promote", "snapshot"])
@on_dir
def test_a_dead_mount_gives_an_outcome_and_its_cause(mount, tmp_path, command):
    top = mount.path
    write(tmp_path, {"local": b"1"})
    words = {
        "restore": [top / "a", "--at", 1, "--to", top / "b"],
        "tx": ["commit", top, 1],
        "apply": [top],
        "run": [top, "--", "true"],
        "promote": [tmp_path / "local", top / "a"],
        "snapshot": ["create", top, "name"],
    }[command]
    mount.daemon.kill()
    mount.daemon.wait()
    report = json.loads(stagefs(command, "--json", *words, input=rename("a", "b")).stdout)
    assert (report["outcome"], report["applied"]) == ("failed", False)
    assert "has died" in report["cause"]
