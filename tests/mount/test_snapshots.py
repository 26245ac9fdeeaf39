"""A snapshot is whole for good or is not made, and a past tree is the right one or is refused."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from mounts import STAGEFS, hidden, read, stagefs, wait_until, walk, write
from test_history import bare, objects, on_dir, output
from test_posix import shell

on_s3 = pytest.mark.stores("s3")  # where staging can be refused while records are taken
LARGE = bytes(range(256)) * 2000  # too large for a pack


def snapshots(*source, **more):
    return [line["name"] for line in objects("snapshot", "list", *source, **more)]


def findings(*words, **more):
    (report,) = objects("verify", *words, status=3, **more)
    return {finding["path"]: finding["what"] for finding in report["findings"]}


def refuse_name(mount, name):
    mount.inject("refuse", "*" if mount.store.has_objects else "rename", name)


def park(mount, files):
    write(mount.path, files)
    assert stagefs("sync", mount.path).returncode == 1 and mount.status()["parked"]


def assert_holds(new_mount, mount, files):
    """Takes the volume over with nothing but the store, and looks at the snapshot in every way."""
    mount.kill()
    cold = new_mount("takeover").start()
    output("gc", cold.path, "--any-writer")
    assert read(new_mount("at=good").start().path) == files
    assert read(cold.path / ".stagefs/snapshots/good") == files
    output("verify", cold.path, "--deep")
    output("restore", cold.path, "--at", "good")
    assert read(cold.path) == files


@on_s3
@pytest.mark.parametrize("action", ["refuse", "full"])
def test_a_snapshot_is_refused_while_a_file_cannot_be_staged(faulty, store, action):
    write(faulty.path, {"tool": b"monday"})
    faulty.sync()
    faulty.inject(action, "put", "stage/")
    write(faulty.path, {"tool": b"tuesday"})
    done = stagefs("snapshot", "create", faulty.path, "good")
    assert done.returncode == 1 and "/tool" in done.stderr and "injected" in done.stderr
    assert snapshots(faulty.path) == []
    faulty.heal()
    faulty.sync()
    assert snapshots(faulty.path) == snapshots(*bare(store), env=store.env) == []
    (record,) = (text for text in map(store.get, hidden(store, "log")) if b'"good"' in text)
    assert re.findall(rb'"snapshot([-a-z]*)"', record) == [b"", b"-refused", b"-delete"]
    output("verify", faulty.path)
    output("snapshot", "create", faulty.path, "good")
    assert read(faulty.cold().path / ".stagefs/snapshots/good") == {"tool": b"tuesday"}


@pytest.mark.parametrize("then", ["nothing", "rm odd-*", "echo more | tee -a odd-small odd-large"])
def test_a_snapshot_holds_files_whose_names_were_refused(new_mount, faulty, then):
    files = {"plain": b"1", "odd-small": b"tuesday", "odd-large": LARGE, "odd-empty": b""}
    write(faulty.path, {"odd-small": b"monday"})
    faulty.sync()
    refuse_name(faulty, "odd-")
    park(faulty, files)
    output("snapshot", "create", faulty.path, "good")
    if then != "nothing":
        shell(then, faulty.path)
        faulty.heal()
        faulty.sync()
    assert_holds(new_mount, faulty, files)


def test_a_successor_keeps_staged_content_for_a_snapshot(new_mount, faulty):
    files = {"odd-small": b"1", "odd-large": LARGE}
    refuse_name(faulty, "odd-")
    park(faulty, files)
    output("snapshot", "create", faulty.path, "good")
    faulty.kill()
    faulty.forget()
    shell("rm odd-*", faulty.start("takeover").path)
    faulty.sync()
    assert_holds(new_mount, faulty, files)


def test_a_snapshot_outlasts_an_attic_that_refuses_it(new_mount, faulty):
    files = {"replaced": b"1", "removed": LARGE}
    write(faulty.path, files)
    output("snapshot", "create", faulty.path, "good")
    refuse_name(faulty, "attic/")
    shell("rm removed", faulty.path)
    park(faulty, {"replaced": b"2"})
    assert_holds(new_mount, faulty, files)


@on_dir
@pytest.mark.parametrize("call, key", [("*", "*"), ("stat", "done/")])
def test_a_snapshot_that_is_given_up_does_not_come_later(faulty, call, key):
    write(faulty.path, {"f": b"1"})
    faulty.sync()
    faulty.inject("fail", call, key)
    done = stagefs("snapshot", "create", faulty.path, "good", "--timeout", 0.5)
    assert done.returncode == 1 and "no snapshot was made" in done.stderr
    faulty.heal()
    faulty.sync()
    assert snapshots(faulty.path) == snapshots(faulty.cold().path) == []


@on_dir
def test_a_snapshot_whose_record_is_on_its_way_comes_true(faulty):
    write(faulty.path, {"f": b"1"})
    faulty.sync()
    faulty.inject("stall", "rename", "log/")
    command = [STAGEFS, "snapshot", "create", faulty.path, "good", "--timeout", "2"]
    with subprocess.Popen(command) as create:
        wait_until(faulty.calls)
        write(faulty.path, {"f": b"2"})
    assert create.returncode == 75
    faulty.heal()
    assert read(faulty.cold().path / ".stagefs/snapshots/good") == {"f": b"1"}


def test_a_snapshot_looks_for_outside_changes_first(new_mount, mount, store):
    write(mount.path, {"d/replaced": b"1", "d/deleted": b"2", "d/same": b"3"})
    mount.sync()
    store.put("d/replaced", b"theirs")
    store.delete("d/deleted")
    store.put("new/found", b"4")
    output("snapshot", "create", mount.path, "good")
    assert len(output("manifest", mount.path, "--at", "good").splitlines()) == 3
    assert_holds(new_mount, mount, {"d/replaced": b"theirs", "d/same": b"3", "new/found": b"4"})


@on_dir
def test_a_snapshot_of_a_damaged_file_is_refused(new_mount, store):
    mount = new_mount("outside=refuse").start()
    write(mount.path, {"d/f": b"1"})
    mount.sync()
    store.delete("d/f")
    done = stagefs("snapshot", "create", mount.path, "good")
    assert done.returncode == 1 and "/d/f" in done.stderr
    assert snapshots(mount.path) == snapshots(mount.cold().path) == []


def test_verify_misses_no_content_of_a_snapshot(new_mount, store):
    mount = new_mount("refresh=0").start()
    write(mount.path, {name: name.encode() for name in ("replaced", "deleted", "removed", "fine")})
    output("snapshot", "create", mount.path, "good")
    shell("rm removed", mount.path)
    mount.sync()
    (in_attic,) = hidden(store, "attic")
    store.delete(in_attic)
    store.put("replaced", b"theirs")
    store.delete("deleted")
    wait_until(lambda: read(mount.path) == {"replaced": b"theirs", "fine": b"fine"})
    mount.sync()
    lost = [in_attic, ".stagefs/snapshots/good/replaced", ".stagefs/snapshots/good/deleted"]
    for source in ([mount.path], bare(store)):
        assert findings(*source, env=store.env) == dict.fromkeys(lost, "missing")
    output("snapshot", "delete", mount.path, "good")
    mount.sync()
    output("verify", mount.path)


def test_restore_changes_nothing_if_the_attic_has_lost_a_file(mount, store):
    write(mount.path, {"d/lost": b"old", "d/fine": b"older"})
    output("snapshot", "create", mount.path, "good")
    shell("rm d/*; echo today >d/work", mount.path)
    mount.cold()
    store.delete(next(key for key in hidden(store, "attic") if store.get(key) == b"old"))
    (report,) = objects("restore", mount.path / "d", "--at", "good", status=3)
    assert report["changes"] == [{"what": "not kept", "path": "/d/lost"}]
    assert not report["applied"] and read(mount.path) == {"d/work": b"today\n"}
    output("restore", mount.path / "d/fine", "--at", "good")
    assert store.get("d/fine") == b"older"


def test_verify_checks_what_a_snapshot_has_in_staging(faulty, store):
    refuse_name(faulty, "odd")
    park(faulty, {"odd": b"precious"})
    output("snapshot", "create", faulty.path, "good")
    output("verify", *bare(store), "--deep", env=store.env)
    (staged,) = [key for key in hidden(store, "stage") if store.get(key) == b"precious"]
    store.put(staged, b"PRECIOUS")
    assert list(findings(*bare(store), "--deep", env=store.env).values()) == ["changed"]
    store.delete(staged)
    for source in ([faulty.path], bare(store)):
        assert list(findings(*source, env=store.env).values()) == ["missing"]


@on_dir
@pytest.mark.parametrize("commit", ["its own", "an earlier"])
def test_a_snapshot_is_refused_if_a_commit_loses_a_file(faulty, store, commit):
    write(faulty.path, {"f": LARGE})
    faulty.cold().inject("stall", "list", "*")
    with subprocess.Popen([STAGEFS, "snapshot", "create", faulty.path, "good"]) as create:
        wait_until(faulty.calls)
        if commit == "its own":
            shell("mv f moved", faulty.path)
            faulty.inject("stall", "rename", "log/")
            wait_until(faulty.calls)
            store.delete("f")
        else:
            store.delete("f")
            shell("mv f moved", faulty.path)
            wait_until(lambda: faulty.notices("lost"))
        faulty.heal()
    assert create.returncode == 1
    assert snapshots(faulty.path) == snapshots(faulty.cold().path) == []


@on_s3
def test_a_large_file_in_the_commit_of_a_snapshot_is_in_it(new_mount, faulty):
    faulty.inject("stall", "list", "*")
    with subprocess.Popen([STAGEFS, "snapshot", "create", faulty.path, "good"]) as create:
        wait_until(faulty.calls)
        write(faulty.path, {"large": LARGE})
        faulty.inject("refuse", "*", "large")
    assert create.returncode == 0
    assert_holds(new_mount, faulty, {"large": LARGE})


@on_s3
def test_restore_refuses_a_commit_that_lacks_a_parked_file(new_mount):
    mount = new_mount("keep=1d", faulty=True).start()
    write(mount.path, {"d/old": b"monday", "other/f": b"1"})
    mount.sync()
    mount.inject("refuse", "put", "stage/")
    park(mount, {"d/old": b"tuesday", "d/new": b"new", "d/brief": b"gone"})
    shell("rm d/brief; mv d e", mount.path)
    stagefs("sync", mount.path)
    parked = mount.status()["commit"]
    mount.heal()
    mount.sync()
    whole, files = mount.status()["commit"], read(mount.path)
    for _ in ("warm", "cold"):
        (outcome,) = objects("restore", mount.path, "--at", parked, status=3)
        assert sorted(line["path"] for line in outcome["changes"]) == ["/e/new", "/e/old"]
        assert "/e/new was parked" in stagefs("diff", mount.path, parked, whole).stderr
        output("restore", mount.path / "other", "--at", parked)
        output("restore", mount.path, "--at", whole)
        assert read(mount.cold().path) == files


@on_s3
def test_what_a_dead_writer_had_parked_does_not_hold_up_a_restore(new_mount, faulty, store):
    write(faulty.path, {"old": b"monday", "linked": b"1"})
    faulty.sync()
    faulty.inject("refuse", "put", "stage/")
    park(faulty, {"old": b"tuesday", "new": b"new"})
    faulty.kill()
    mount = new_mount("takeover", "refresh=0").start()
    shell("mkdir d; ln linked d/link; echo 2 >d/f; mv d e", mount.path)
    mount.sync()
    store.put("e/f", b"theirs")
    wait_until(lambda: read(mount.path)["e/f"] == b"theirs")
    mount.sync()
    files = read(mount.path)
    output("restore", mount.path, "--at", "now")
    assert read(mount.path) == files and files["old"] == b"monday"


@on_dir
def test_a_snapshot_and_a_clone_keep_links_and_attributes(mount):
    shell("mkdir -p d/e d/empty; echo 1 >d/a; ln d/a d/b; ln d/a d/e/c; ln d/a outside", mount.path)
    shell("ln -s a d/soft; mkfifo d/e/pipe", mount.path)
    os.setxattr(mount.path / "d/a", "user.note", b"\0n")
    output("snapshot", "create", mount.path, "good")
    clone = Path(output("tx", "begin", mount.path / "d").strip())
    for top, links in ((mount.path / ".stagefs/snapshots/good/d", 4), (clone, 3)):
        names = [str(path.relative_to(top)) for path in walk(top)]
        assert names == ["a", "b", "e", "e/c", "e/pipe", "empty", "soft"]
        files = [(top / name).stat() for name in ("a", "b", "e/c")]
        assert {(file.st_ino, file.st_nlink) for file in files} == {(files[0].st_ino, links)}
        assert os.getxattr(top / "e/c", "user.note") == b"\0n" and top.stat().st_nlink == 4
        assert os.readlink(top / "soft") == "a" and (top / "e/pipe").is_fifo()
    output("tx", "commit", clone)
    assert [event["op"] for event in objects("log", mount.path)[-2:]] == ["snapshot", "commit"]


@on_dir
def test_a_snapshot_of_an_empty_volume(mount):
    output("snapshot", "create", mount.path, "good")
    write(mount.path, {"later": b"1"})
    assert os.listdir(mount.cold().path / ".stagefs/snapshots/good") == []
    output("restore", mount.path, "--at", "good")
    assert read(mount.path) == {}
