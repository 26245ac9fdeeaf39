"""promote, remove, run, tx and apply."""

import hashlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import threading

import pytest

import servers
from mounts import BUILD, MIB, ROOT, STAGEFS, hidden, published, read, stagefs, wait_until, write
from test_random_operations import Player, describe

on_dir = pytest.mark.stores("dir")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def outcome(*words, **more):
    position = words.index("--") if "--" in words else len(words)
    done = stagefs(*words[:position], "--json", *words[position:], **more)
    return done.returncode, json.loads(done.stdout.splitlines()[-1])


def expect(status, name, *words, cause="", **more):
    found, report = outcome(*words, **more)
    assert (found, report["outcome"]) == (status, name), report
    assert cause in (report["cause"] or ""), report
    assert not report["applied"] or name in ("done", "retryable", "incomplete"), report
    assert report["applied"] or name != "incomplete", report
    return report


def expect_applied(*words, status=75, **more):
    report = expect(status, "retryable", *words, **more)
    assert report["applied"], report
    return report


def lines(*items):
    return "".join(json.dumps(item) + "\n" for item in items)


def test_promote_checks_the_source_and_keeps_the_target(mount, store):
    write(mount.path, {"in/a": b"data", "in/b": b"other"})
    a, b, target = mount.path / "in/a", mount.path / "in/b", mount.path / "x/y/a"
    both = f"expected sha256:{sha256(b'x')}, found sha256:{sha256(b'data')}"
    expect(3, "stale", "promote", a, target, "--sha256", sha256(b"x"), cause=both)
    expect(3, "stale", "promote", a, target, "--size", 4, "--mtime", 5, cause="found size 4")
    when = f"{a.stat().st_mtime_ns // 10**9}.{a.stat().st_mtime_ns % 10**9:09}"
    for words in (["--size", 4, "--mtime", when], ["--sha256", sha256(b"data").upper()], []):
        expect(0, "done", "promote", a, target, *words)
        assert published(store) == {"x/y/a": b"data", "in/b": b"other"}
    expect(3, "conflict", "promote", b, target, cause="--replace")
    expect(3, "conflict", "promote", b, target, f"--replace={sha256(b'x')}")
    expect(3, "stale", "promote", mount.path / "never", target)
    expect(0, "done", "promote", b, target, "--replace-sha256", sha256(b"data"))
    assert published(store) == {"x/y/a": b"other"}


@pytest.mark.parametrize("origin", ["same mount", "other mount", "local disk"])
def test_promote_moves_a_tree(mount, new_mount, store, tmp_path, origin):
    other = new_mount(on=servers.Directory(tmp_path / "other"))
    homes = {"same mount": mount.path, "local disk": tmp_path}
    tree = (homes.get(origin) or other.start().path) / "tree"
    files = {"a": b"1", "sub/b\\\n": bytes(MIB), "sub/empty": b""}
    write(tree, files)
    (tree / "link").symlink_to("a")
    (tree / "a").chmod(0o640)
    before, manifest = describe(tree), tmp_path / "manifest"
    listing = subprocess.check_output("find . -type f -exec sha256sum {} +", shell=True, cwd=tree)
    manifest.write_bytes(b"\xef\xbb\xbf" + listing.replace(b"\n", b"\r\n\r\n"))
    (tree / "extra").touch()
    words = ["promote", tree, mount.path / "final", "--manifest", manifest]
    expect(3, "stale", *words, cause="extra")
    (tree / "extra").unlink()
    expect(0, "done", "promote", tree, mount.path / "copy", "--keep-source")
    for _ in range(2):
        expect(0, "done", *words)
        assert not tree.exists()
    assert describe(mount.path / "final") == describe(mount.path / "copy") == before
    assert sorted(published(store).values()) == sorted([*files.values()] * 2)
    assert stagefs("tx", "list", mount.path).stdout == ""


@pytest.mark.stores("dir", "ftp")
def test_a_bad_target_never_costs_the_source(faulty, store, tmp_path):
    write(tmp_path, {"input": b"data"})
    faulty.sync()
    faulty.inject("flip", "put", "stage/*-[0-9a-f]")  # content, and no record
    report = expect_applied("promote", tmp_path / "input", faulty.path / "f", cause="other bytes")
    assert published(store) == {} and (tmp_path / "input").exists()
    faulty.heal()
    expect(0, "done", "wait", faulty.path, report["id"])
    assert published(store) == {"f": b"data"} and not (tmp_path / "input").exists()


def test_a_target_that_has_rotted_does_not_count(mount, store, tmp_path):
    write(mount.path, {"copy": b"data"})
    write(tmp_path, {"input": b"data"})
    mount.sync()
    store.put("copy", b"dat?")
    expect(3, "conflict", "remove", tmp_path / "input", "--after", mount.path / "copy")
    expect(3, "conflict", "promote", tmp_path / "input", mount.path / "copy")
    assert (tmp_path / "input").exists()


@on_dir
def test_a_file_cannot_vouch_for_itself(mount, store):
    write(mount.path, {"f": b"1"})
    mount.sync()
    for source in (mount.path / "f", store.root / "f"):
        expect(2, "failed", "remove", source, "--after", mount.path / "f")
        expect(2, "failed", "promote", source, mount.path / "f")
    assert published(store) == {"f": b"1"}


@on_dir
def test_a_source_that_changes_meanwhile_stays(faulty, tmp_path):
    write(tmp_path, {"input": b"first"})
    faulty.inject("stall", "rename", "target")
    number = stagefs("promote", tmp_path / "input", faulty.path / "target", "--no-wait").stdout
    wait_until(faulty.calls)
    write(tmp_path, {"input": b"second"})
    faulty.heal()
    expect(0, "done", "wait", faulty.path, int(number), cause="stays")
    assert (tmp_path / "input").read_bytes() == b"second"


def test_after_waits_for_the_other_copy(mount, store, tmp_path):
    write(tmp_path, {"one": b"1", "two": b"1"})
    after = ["--after", mount.path / "output"]
    expect(75, "retryable", "remove", tmp_path / "one", *after, "--timeout", 0.2)
    waiting = stagefs("promote", tmp_path / "two", mount.path / "archive", *after, "--no-wait")
    expect(0, "retryable", "status", mount.path, int(waiting.stdout))
    assert read(mount.path) == {}
    write(mount.path, {"output": b"1"})
    expect(0, "done", "remove", tmp_path / "one", *after)
    expect(0, "done", "wait", mount.path, int(waiting.stdout))
    assert published(store) == {"output": b"1", "archive": b"1"}
    assert not (tmp_path / "one").exists() and not (tmp_path / "two").exists()


@on_dir
def test_an_operation_is_not_done_while_its_refused_step_is_tried_again(faulty, store):
    write(faulty.path, {"a": b"1"})
    faulty.sync()
    faulty.inject("refuse", "rename", "forbidden")
    batch = '{"op":"rename","path":"a","to":"forbidden"}'
    number = stagefs("apply", faulty.path, "--no-wait", input=batch).stdout.strip()
    assert stagefs("wait", faulty.path, number).returncode == 75
    faulty.inject("stall", "rename", "forbidden")
    stagefs("sync", faulty.path, "--timeout", 0)
    wait_until(faulty.calls)
    assert stagefs("wait", faulty.path, number, "--timeout", 0).returncode != 0
    faulty.heal()
    assert stagefs("wait", faulty.path, number).returncode == 0 and store.get("forbidden") == b"1"


def test_an_operation_is_known_across_a_restart(faulty, store, kind):
    write(faulty.path, {"a": b"1", "b": b"2"})
    faulty.sync()
    faulty.inject("refuse", "copy" if faulty.store.has_objects else "rename", "forbidden")
    ids = [
        int(stagefs("apply", faulty.path, "--no-wait", input=lines(item)).stdout)
        for item in [dict(op="rename", path="a", to="forbidden"), dict(op="remove", path="b")]
    ]
    expect_applied("wait", faulty.path, ids[0], cause="550 not allowed")
    faulty.kill()
    expect_applied("status", faulty.start().path, ids[0], status=0, cause="550 not allowed")
    expect(0, "done", "wait", faulty.path, ids[1])
    faulty.heal()
    expect(0, "done", "wait", faulty.path, ids[0])
    assert published(store) == {"forbidden": b"1"}


def test_apply_does_all_or_nothing(mount, store):
    store.put("found/deep/f", b"f")
    write(mount.cold().path, {"a": b"A", "b": b"B", "old/x": b"x"})
    before = {"found/deep/f": b"f", "a": b"A", "b": b"B", "old/x": b"x"}
    batch = lines(
        dict(op="mkdir", path="new/dir"),
        dict(op="exchange", path="a", to="b"),
        dict(op="rename", path="a", to="new/dir/b", sha256=sha256(b"B")),
        dict(op="absent", path="a"),
        dict(op="copy", path="found", to="new/copy"),
        dict(op="present", path="new/copy/deep/f", sha256=sha256(b"f")),
        dict(op="remove", path="old", recursive=True),
    )
    for status, last in [
        (3, '{"op": "present", "path": "old/x"}'),
        (3, '{"op": "remove", "path": "new"}'),
        (2, '{"op": "remove", "path": "../x"}'),
        (2, '{"op": "remove", "path": ".stagefs"}'),
        (2, '{"op": "shred", "path": "b"}'),
        (2, '{"op": "remove", "path": "b", "sha265": "0"}'),
        (2, '{"op": '),
    ]:
        done = stagefs("apply", mount.path, input=batch + "\n" + last)
        assert done.returncode == status and "line 9" in done.stderr, done.stderr
        assert read(mount.path) == before
    after = {"found/deep/f": b"f", "new/copy/deep/f": b"f", "b": b"A", "new/dir/b": b"B"}
    typed = "\ufeff" + batch.replace("\n", "\r\n").replace('"op": "mkdir"', '"OP": "MKDIR"')
    for text in (batch, typed):
        expect(0, "done", "apply", mount.path, "--key", "k", input=text)
        assert read(mount.path) == published(store) == after
        mount.cold()
    expect(3, "conflict", "apply", mount.path, "--key", "k", input="", cause="another batch")


@on_dir
def test_a_batch_past_the_limit_is_refused(mount):
    done = stagefs("apply", mount.path, input="{}\n" * 1_000_001)
    assert done.returncode == 2 and "at most 1000000" in done.stderr


@on_dir
@pytest.mark.concurrent
def test_readers_never_see_half_a_batch(mount):
    write(mount.path, {"a": b"0", "z": b"0"})
    seen, done = [], threading.Event()

    def watch():
        while not done.is_set():
            seen.append([int((mount.path / name).read_bytes()) for name in "aza"])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        for number in range(1, 25):
            script = f"echo {number} >a; echo {number} >z"
            assert stagefs("run", "--no-wait", mount.path, "--", "sh", "-c", script).returncode == 0
    finally:
        done.set()
        watcher.join()
    assert len(seen) > 25 and all(values == sorted(values) for values in seen)


def test_run_commits_everything_or_nothing(mount, store):
    site, before = mount.path / "site", {"a": b"1\n", "b": b"2\n", "d/e": b"3\n"}
    write(site, before)
    script = f"echo new >>a; rm b; mv d f; echo 3 >{site}/c; chmod 600 f/e"
    assert stagefs("run", site, "--", "sh", "-c", script + "; exit 7").returncode == 7
    assert stagefs("run", site, "--", "sh", "-c", script + "; kill -9 $$").returncode == 137
    assert stagefs("run", site, "--", "no-such-command").returncode == 127
    trial = stagefs("run", "--dry-run", site, "--", "sh", "-c", script).stdout
    assert sorted(" ".join(line.split()) for line in trial.splitlines()) == [
        "added /site/c",
        "changed /site/a",
        "changed /site/f/e",
        "removed /site/b",
        "renamed /site/d -> /site/f",
    ]
    assert read(site) == before and stagefs("tx", "list", site).stdout == ""
    number = (site / "d/e").stat().st_ino
    expect(0, "done", "run", site, "--", "sh", "-c", script)
    assert published(store) == {"site/a": b"1\nnew\n", "site/c": b"3\n", "site/f/e": b"3\n"}
    assert ((site / "f/e").stat().st_ino, (site / "f/e").stat().st_mode) == (number, 0o100600)
    expect(0, "done", "run", "--relative", site, "--", "rm", "c")
    assert read(mount.cold().path) == {"site/a": b"1\nnew\n", "site/f/e": b"3\n"}


@on_dir
@pytest.mark.parametrize("victim", ["signal", "client", "daemon"])
def test_a_run_that_is_interrupted_leaves_nothing(mount, victim):
    script = "trap 'exit 9' TERM; echo half >f; echo ready; while read line; do :; done"
    command = [STAGEFS, "run", mount.path, "--", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        if victim == "daemon":
            mount.kill()
            mount.start()
        else:
            process.send_signal(signal.SIGTERM if victim == "signal" else signal.SIGKILL)
            process.wait(60)
    assert process.returncode == {"signal": 9, "client": -9, "daemon": 1}[victim]
    wait_until(lambda: stagefs("tx", "list", mount.path).stdout == "")
    assert read(mount.path) == {}


@on_dir
@pytest.mark.parametrize(
    "inside,outside,conflict",
    [
        ("echo 1 >d/f", "echo 2 >d/f", "/site/d/f"),
        ("echo 1 >new", "echo 2 >new", "/site/new"),
        ("rm -r d", "echo 2 >d/new", "/site/d"),
        ("rm d/f", "chmod 600 d/f", "/site/d/f"),
        ("chmod 600 d/f", "rm d/f", "/site/d/f"),
        ("echo 1 >d/new", "mv d moved", "/site/d/new"),
        ("echo 1 >d/f", "echo 2 >d/other; chmod 700 d", None),
    ],
)
def test_the_first_to_commit_wins(mount, inside, outside, conflict):
    site = mount.path / "site"
    write(site, {"d/f": b"0"})
    clone = stagefs("tx", "begin", site).stdout.strip()
    subprocess.run(inside, shell=True, cwd=clone, check=True)
    subprocess.run(outside, shell=True, cwd=site, check=True)
    mount.kill()
    before = describe(mount.start().path)
    status, report = outcome("tx", "commit", clone)
    if not conflict:
        assert read(site) == {"d/f": b"1\n", "d/other": b"2\n"}
        assert (status, (site / "d").stat().st_mode) == (0, 0o40700)
        return
    assert status == 3 and [change["path"] for change in report["changes"]] == [conflict]
    assert describe(mount.path) == before and clone in stagefs("tx", "list", site).stdout
    expect(0, "done", "tx", "abort", site, report["id"])
    assert not os.path.exists(clone)


@pytest.mark.parametrize("seed", [1, 2])
def test_random_transactions(new_mount, store, tmp_path, seed):
    mount, local = new_mount("cache_size=6M").start(), tmp_path / "local"
    local.mkdir()
    for turn in range(12):
        clone = type(local)(stagefs("tx", "begin", mount.path).stdout.strip())
        before = describe(mount.path)
        players = [Player(folder, seed * 100 + turn) for folder in (clone, local)]
        for _ in range(90):
            assert players[0].play() == players[1].play()
        for player in players:
            player.close()
        assert describe(mount.path) == before
        expect(0, "done", "tx", "commit", clone)
        assert describe(mount.path) == describe(local) and published(store) == read(local)
    assert describe(mount.cold().path) == describe(local)
    mount.stop()
    assert hidden(store, "attic") == []


def test_a_transaction_may_be_larger_than_the_cache(new_mount, store, tmp_path):
    mount = new_mount("cache_size=8M").start()
    files = {f"f{i}": random.Random(i).randbytes(MIB) for i in range(24)}
    write(tmp_path / "input", files)
    expect(0, "done", "run", mount.path, "--", "cp", "-rT", tmp_path / "input", ".")
    assert published(store) == files


@pytest.mark.only("dir")
def test_a_transaction_is_not_recorded_in_part(disk, new_mount, store):
    disk(store.root, "8M")
    mount = new_mount().start()
    write(mount.path, {"old": b"1"})
    mount.sync()
    script = "rm old; echo 2 >small; head -c 9M /dev/urandom >large"
    expect_applied("run", mount.path, "--", "sh", "-c", script, cause="No space")
    assert published(store) == {"old": b"1"}
    os.unlink(mount.path / "large")
    mount.sync()
    assert published(store) == {"small": b"2\n"}


@on_dir
def test_run_works_for_an_ordinary_user(root, store, tmp_path):
    home = tmp_path / "home"
    (home / "mount").mkdir(parents=True)
    shutil.copy(STAGEFS, home)
    tmp_path.chmod(0o711)
    subprocess.run(["chown", "-R", f"{servers.NOBODY}:{servers.NOBODY}", home], check=True)
    script = """./stagefs mount ./store mount -o state=st,create; trap './stagefs unmount mount' 0
        ./stagefs run mount -- sh -c "id -u >$PWD/mount/f; test ! -e $PWD/store/f" """
    # Without udev, /dev/fuse is root's alone. The user gets Debian's usual mode in a namespace.
    as_user = f"""mkdir dev; mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229
        mount --bind dev/fuse /dev/fuse
        setpriv --reuid {servers.NOBODY} --regid {servers.NOBODY} --clear-groups sh -ec "$0" """
    subprocess.run(["unshare", "--mount", "sh", "-ec", as_user, script], cwd=home, check=True)
    assert (home / "store/f").read_text() == f"{servers.NOBODY}\n"


def test_attributes_tell_the_fingerprint_and_the_state(faulty, store):
    file = faulty.path / "f"
    faulty.inject("stall", "put")
    with open(file, "wb", buffering=0) as open_file:
        open_file.write(b"data")
        assert os.getxattr(file, "user.stagefs.state") == b"writing"
    assert os.getxattr(file, "user.stagefs.state") == b"pending"
    faulty.heal()
    faulty.sync()
    assert os.getxattr(file, "user.stagefs.state") == b"published"
    assert os.getxattr(file, "user.stagefs.sha256").decode() == sha256(b"data")
    assert os.listxattr(file) == []


def test_the_recipes(mount, new_mount, store, tmp_path):
    server = servers.Vsftpd(tmp_path / "ftp")
    try:
        server.put("day.csv", b"a,b\n")
        inbox = new_mount(on=server).start()
        programs = {
            "pg_dump": b'echo "dump of $1"',
            "my_job": b'echo 1 >"$1/part-0"',
            "process": b"tr a-z A-Z",
        }
        write(tmp_path / "bin", {name: b"#!/bin/sh\n" + text for name, text in programs.items()})
        for name in programs:
            (tmp_path / "bin" / name).chmod(0o755)
        write(mount.path, {"offset": b"offset 41\n"})
        path = f"{tmp_path}/bin:{BUILD}:{os.environ['PATH']}"
        env = {"MNT": str(mount.path), "INBOX": str(inbox.path), "PATH": path}
        page = (ROOT / "docs/transactions.md").read_text().split("## Recipes")[1]
        for recipe in re.findall(r"```sh\n(.*?)```", page, re.S):
            subprocess.run(["sh", "-ec", recipe], env=os.environ | env, check=True)
        assert published(server) == {}
        inbox.stop()
    finally:
        server.close()
    assert published(store) == {
        "db/shop.sql": b"dump of shop\n",
        "output/job-7/part-0": b"1\n",
        "output/job-7/_SUCCESS": b"",
        "results/day.csv": b"A,B\n",
        "archive/day.csv": b"a,b\n",
        "offset": b"offset 42\n",
    }
