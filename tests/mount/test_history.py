"""log, show, diff, manifest, verify, snapshots, keep= and restore."""

import csv
import errno
import hashlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mounts import BUILD, ROOT, STAGEFS, errno_of, hidden, published, read, stagefs, wait_until
from mounts import walk, write
from test_posix import shell
from test_random_operations import describe

on_dir = pytest.mark.stores("dir")


def output(*words, status=0, **more):
    done = stagefs(*words, **more)
    assert done.returncode == status, done.stderr
    return done.stdout


def objects(*words, **more):
    return [json.loads(line) for line in output(*words, "--json", **more).splitlines()]


def bare(store):
    return [store.url, "-o", ",".join(store.options)]


def test_every_source_tells_the_same_and_stays_as_it_is(mount, store, tmp_path):
    shell("mkdir d; echo secret >d/tmp; mv d/tmp d/doc; mv d e; echo 1 >other", mount.path)
    mount.sync()
    events = objects("log", mount.path / "e/doc")
    assert [(e["op"], e["path"], e.get("to"), e["command"]) for e in events] == [
        ("create", "/d/tmp", None, "sh"),
        ("write", "/d/tmp", None, "sh"),
        ("rename", "/d/tmp", "/d/doc", "mv"),
        ("rename", "/d", "/e", "mv"),
    ]
    assert events[1]["sha256"] == hashlib.sha256(b"secret\n").hexdigest()
    manifest = output("manifest", mount.path)
    mount.kill()
    copy = shutil.copytree(mount.state, tmp_path / "copy")
    before = read(copy), {key: store.get(key) for key in store.keys()}
    for source in ([copy], bare(store)):
        assert objects("log", *source, "--path", "e/doc", env=store.env) == events
        assert output("manifest", *source, env=store.env) == manifest
        assert "whole" in output("verify", *source, env=store.env)
    assert (read(copy), {key: store.get(key) for key in store.keys()}) == before
    write(tmp_path / "plain", published(store))
    subprocess.run(["sha256sum", "-c"], input=manifest.encode(), cwd=tmp_path / "plain", check=True)


def test_the_stored_manifest_checks_escaped_names_and_recorded_links(new_mount, store, tmp_path):
    mount = new_mount("links=record").start()
    write(mount.path, {"d/line\nbreak": b"1", "f": b"2"})
    os.link(mount.path / "f", mount.path / "g")
    mount.sync()
    manifest = output("manifest", mount.path, "--stored")
    assert len(manifest.splitlines()) == len(published(store)) == 2
    write(tmp_path / "plain", published(store))
    subprocess.run(["sha256sum", "-c"], input=manifest.encode(), cwd=tmp_path / "plain", check=True)


@on_dir
def test_filters_and_formats(mount):
    name = "=cmd|'\x1b[2J\",\n"
    write(mount.path, {name: b"1"})
    os.symlink("=1+1", mount.path / "link")
    shell("echo 2 >f; rm f", mount.path)

    def ops(*words):
        return [event["op"] for event in objects("log", mount.path, *words)]

    assert ops("--command", "rm") == ops("--op", "UNLINK", "--user", os.getuid()) == ["unlink"]
    assert ops("--sha256", hashlib.sha256(b"1").hexdigest()[:8].upper()) == ["write"]
    assert ops("--until", "2001-02-03") == ops("--since", "2200-01-01 10:30") == []
    assert ops("--user", 54321) == [] and len(ops("--since", "2h ago", "--until", "now")) == 6
    assert stagefs("log", mount.path, "--since", "tuesday").returncode == 2
    assert objects("log", mount.path)[0]["path"] == f"/{name}"
    table = output("log", mount.path)
    assert "\x1b" not in table and len(table.splitlines()) == 7
    rows = list(csv.DictReader(output("log", mount.path, "--csv").splitlines()))
    assert (rows[0]["path"], rows[2]["detail"]) == ("/=cmd|'\\x1b[2J\",\\x0a", "'=1+1")


@on_dir
def test_follow_prints_new_events(mount):
    command = [STAGEFS, "log", mount.path, "--follow", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        for name in "ab":
            os.mkdir(mount.path / name)
            assert json.loads(follower.stdout.readline())["path"] == f"/{name}"
        follower.kill()


@on_dir
def test_follow_waits_for_no_flush_while_the_store_hangs(faulty):
    def is_printed_before_a_flush(name):
        before = (faulty.state / "flushed").read_bytes()
        os.mkdir(faulty.path / name)
        while json.loads(follower.stdout.readline())["path"] != f"/{name}":
            pass
        return (faulty.state / "flushed").read_bytes() == before

    faulty.inject("stall", "put")
    write(faulty.path, {"late": b"1"})
    wait_until(faulty.calls)
    command = [STAGEFS, "log", faulty.path, "--follow", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        try:
            assert follower.stdout.readline()
            # The first change after a commit is never deferred.
            assert any(all(map(is_printed_before_a_flush, names)) for names in ("abc", "xyz"))
        finally:
            follower.kill()
            faulty.heal()


def test_show_and_diff(mount, kind):
    write(mount.path, {"same": b"1", "changed": b"2", "removed": b"3", "mode": b"4"})
    mount.sync()
    first = mount.status()["commit"]
    write(mount.path, {"changed": b"5", "added": b"6"})
    shell("rm removed; chmod 600 mode", mount.path)
    mount.sync()
    assert {line["path"]: line["what"] for line in objects("diff", mount.path, first, "now")} == {
        "/added": "added",
        "/changed": "changed",
        "/mode": "metadata",
        "/removed": "removed",
    }
    assert len(output("manifest", mount.path, "--at", first).splitlines()) == 4
    commits = [objects("show", mount.path, n)[0] for n in range(1, mount.status()["commit"] + 1)]
    (step,) = [step for commit in commits for step in commit["steps"] if step.get("to") == "added"]
    check = {"dir": "size", "ftp": "readback", "s3": "sha256"}.get(kind, step["checked"])
    assert (step["outcome"], step["checked"]) == ("done", check)
    assert [e for commit in commits for e in commit["events"]] == objects("log", mount.path)


def test_verify_finds_missing_changed_and_unknown_files(mount, store):
    write(mount.path, {"d/missing": b"1", "d/changed": b"2", "fine": b"3"})
    mount.sync()
    assert objects("verify", mount.path, "--deep")[0]["findings"] == []
    store.delete("d/missing")
    store.put("d/changed", b"longer")
    store.put("d/unknown", b"4")
    for source in ([mount.path], bare(store)):
        (report,) = objects("verify", *source, status=3, env=store.env)
        found = {finding["path"]: finding["what"] for finding in report["findings"]}
        assert found == {f"d/{what}": what for what in ("missing", "changed", "unknown")}


@on_dir
def test_only_a_deep_check_finds_rot(mount, store):
    write(mount.path, {"f": b"good"})
    mount.sync()
    before = (store.root / "f").stat()
    store.put("f", b"g00d")
    os.utime(store.root / "f", ns=(before.st_atime_ns, before.st_mtime_ns))
    output("verify", mount.path)
    assert output("verify", mount.path, "--deep", status=3).split() == ["changed", "f"]


@on_dir
@pytest.mark.parametrize("harm", ["edit", "remove", "reorder", "shorten"])
def test_verify_names_a_record_that_was_tampered_with(mount, store, harm):
    for name in "abc":
        write(mount.path, {name: b"1"})
        mount.sync()
    head = objects("verify", mount.path)[0]["head"]
    *_, victim, following, last = hidden(store, "log")
    text = store.get(victim)
    if harm == "shorten":
        shutil.rmtree((store.root / last).parent)
        assert "shortened" in output("verify", store.url, "--head", head, status=3)
        return
    if harm == "reorder":
        store.put(victim, store.get(following))
        store.put(following, text)
    elif harm == "edit":
        store.put(victim, text.replace(b'"time":1', b'"time":2'))
    else:
        store.delete(victim)
    for source in (mount.path, store.url):
        done = stagefs("verify", source)
        assert done.returncode == 3 and victim in done.stdout + done.stderr


@on_dir
def test_verify_finds_an_edited_journal(mount):
    shell("echo 1 >f; rm f", mount.path)
    mount.stop()
    with sqlite3.connect(mount.state / "journal.db") as journal:
        journal.execute("UPDATE history SET command = 'other' WHERE op = 'unlink'")
    journal.close()
    assert "do not continue the chain" in output("verify", mount.state, status=3)


def test_a_snapshot_outlives_changes_and_the_machine(mount, store):
    store.put("found/f", b"never read")
    shell("mkdir d; echo 1 >d/f; ln d/f d/g; ln -s f d/l; chmod 750 d; : >d/e", mount.cold().path)
    os.setxattr(mount.path / "d/f", "user.note", b"hi")
    times = {path: path.lstat().st_mtime_ns for path in walk(mount.path / "d")}
    tree = describe(mount.path / "d")
    output("snapshot", "create", mount.path, "kept")
    output("snapshot", "create", mount.path, "kept", status=3)
    shell("echo 2 >d/f; rm -r found d/e; echo 3 >d/new", mount.path)
    snapshot = mount.cold().path / ".stagefs/snapshots/kept"
    assert [line["name"] for line in objects("snapshot", "list", mount.path)] == ["kept"]
    assert describe(snapshot / "d") == tree and read(snapshot / "found") == {"f": b"never read"}
    for change in (os.unlink, lambda path: open(path, "w"), lambda path: os.chmod(path, 0)):
        assert errno_of(change, snapshot / "d/f") == errno.EROFS
    output("restore", mount.path / "d", "--at", "kept", "--to", mount.path / "x/y")
    output("restore", mount.path / "d", "--at", "kept", "--to", mount.path / "x/y", status=3)
    assert describe(mount.path / "x/y") == tree and (mount.path / "d/new").exists()
    output("restore", mount.path, "--at", "kept")
    assert describe(mount.path / "d") == tree
    assert {path: path.lstat().st_mtime_ns for path in walk(mount.path / "d")} == times
    assert published(store) == read(snapshot) == read(mount.path)
    output("snapshot", "delete", mount.path, "kept")
    assert output("snapshot", "list", mount.cold().path) == "" and hidden(store, "attic") == []


@on_dir
def test_content_is_kept_for_a_time_and_then_named_as_missing(new_mount, store):
    mount = new_mount("keep=0.1s").start()
    write(mount.path, {"d/f": b"old", "d/same": b"1"})
    mount.sync()
    commit = mount.status()["commit"]
    write(mount.path, {"d/f": b"new"})
    mount.sync()
    assert any(b".stagefs/attic/" in store.get(key) for key in hidden(store, "log"))
    time.sleep(1.2)
    leftover = ".stagefs/stage/probe-left-behind"
    store.put(leftover, b"1")
    os.utime(store.root / leftover, (1e9, 1e9))
    assert leftover in output("gc", mount.path, "--dry-run") and store.get(leftover)
    assert leftover in output("gc", mount.path) and not store.get(leftover)
    done = stagefs("restore", mount.path / "d", "--at", commit)
    assert done.returncode == 3 and "/d/f" in done.stderr and "/d/same" not in done.stderr
    assert published(store) == {"d/f": b"new", "d/same": b"1"} and hidden(store, "attic") == []


def test_the_attic_holds_each_hash_once(new_mount, store):
    mount, commits = new_mount("keep=1d").start(), []
    for content in (b"one", b"two", b"one", b"two", b"three"):
        write(mount.path, {"a": content, "b": content})
        mount.sync()
        commits.append(mount.status()["commit"])
        if len(commits) == 1:
            output("snapshot", "create", mount.path, "first")
    assert read(mount.cold().path / ".stagefs/snapshots/first") == {"a": b"one", "b": b"one"}
    output("snapshot", "delete", mount.path, "first")
    for content in (b"one", b"three"):
        write(mount.path, {"a": content, "b": content})
        mount.sync()
    attic = [store.get(key) for key in hidden(store, "attic")]
    assert attic.count(b"two") == attic.count(b"three") == 1
    for commit, content in zip(commits, (b"one", b"two", b"one", b"two")):
        output("restore", mount.path, "--at", commit)
        assert published(store) == read(mount.path) == {"a": content, "b": content}
    output("verify", mount.path, "--deep")


def test_repair_uploads_what_the_cache_or_the_attic_has(new_mount, store):
    mount, large = new_mount("keep=1d").start(), bytes(range(256)) * 9000
    files = {"missing": b"1", "changed": large, "twin": b"same", "beyond": b"3"}
    write(mount.path, files | {"old": b"same"})
    mount.sync()
    os.unlink(mount.path / "old")
    assert (mount.cold().path / "missing").read_bytes() and (mount.path / "changed").read_bytes()
    for name in ("missing", "twin", "beyond"):
        store.delete(name)
    store.put("changed", b"theirs")
    (report,) = objects("verify", mount.path, "--repair", status=3)
    assert sorted(line["path"] for line in report["repaired"]) == ["changed", "missing", "twin"]
    assert [line["path"] for line in report["findings"]] == ["beyond"]
    found = published(store)
    (conflict,) = [name for name in found if name.startswith("changed.conflict-")]
    assert found | {"beyond": b"3"} == files | {conflict: b"theirs"}
    output("verify", *bare(store), "--repair", status=2, env=store.env)


@on_dir
def test_repair_loses_nothing_to_a_small_cache(new_mount, store):
    mount, large = new_mount("cache_size=8M").start(), os.urandom(20 << 20)
    files = {"touched": large, "one": large[1:], "cached": large[: 2 << 20]}
    write(mount.path, files)
    shell("chmod 600 touched; ln one other", mount.path)
    output("snapshot", "create", mount.path, "kept")
    assert (mount.path / "cached").read_bytes()
    os.utime(store.root / "touched", (1, 1))
    store.delete("one")
    store.delete("cached")
    assert len(objects("verify", mount.path, "--repair")[0]["repaired"]) == 2
    files["other"] = files["one"]
    assert published(store) == read(mount.cold().path / ".stagefs/snapshots/kept") == files
    assert (mount.path / "touched").stat().st_mode & 0o777 == 0o600
    assert mount.status()["notices"] == []


@on_dir
@pytest.mark.parametrize("count,size", [(3, 2_600_000), (90, 60_000)])
def test_repair_evicts_no_file_that_waits_for_its_own(new_mount, store, count, size):
    mount = new_mount("cache_size=8M").start()
    files = {f"{n:02}": os.urandom(size) for n in reversed(range(count))}
    for name, data in files.items():
        write(mount.path, {name: data})
        mount.sync()
    for name in files:
        store.delete(name)
    assert len(objects("verify", mount.path, "--repair")[0]["repaired"]) == count
    assert published(store) == files
    wait_until(lambda: mount.status()["cache"]["used"] <= 8 << 20)


@on_dir
def test_repair_evicts_nothing_for_a_disk_that_is_short(disk, new_mount, store, tmp_path):
    disk(tmp_path / "disk", "30M")
    mount = new_mount("cache_size=64M", f"state={tmp_path}/disk/state").start()
    files = {str(n): os.urandom(1_100_000) for n in reversed(range(7))}
    for name, data in files.items():
        write(mount.path, {name: data})
        mount.sync()
    for name in files:
        store.delete(name)
    assert len(objects("verify", mount.path, "--repair")[0]["repaired"]) == len(files)
    assert published(store) == files


@pytest.mark.only("dir")
@pytest.mark.parametrize("mounted", [True, False])
def test_a_deep_check_shows_progress_on_a_terminal(mount, store, mounted):
    write(mount.path, {"f": bytes(3 << 20)})
    mount.sync()
    screen, terminal = os.openpty()
    command = [STAGEFS, "verify", mount.path if mounted else store.url, "--deep"]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    os.close(terminal)
    assert b"1 files to go" in (said := os.read(screen, 9999)) and b"of 3.0" in said
    os.close(screen)


def test_show_has_each_failed_attempt(faulty, store):
    faulty.inject("fail", "put", "/stage/", 1)
    write(faulty.path, {"f": b"1"})
    faulty.sync()
    faulty.heal()
    commits = range(1, faulty.status()["commit"] + 1)
    for source in ([faulty.path], bare(store)):
        shown = [objects("show", *source, number, env=store.env)[0] for number in commits]
        ((attempt,),) = [commit["attempts"] for commit in shown if commit["attempts"]]
        assert "injected" in attempt["error"]
    output("verify", faulty.cold().path)


@on_dir
def test_other_writers_leftovers_go_only_when_asked(mount, store):
    leftover = ".stagefs/stage/0123456789abcdef-7"
    store.put(leftover, b"1")
    assert output("gc", mount.path) == "" and store.get(leftover)
    assert leftover in output("gc", mount.path, "--any-writer") and not store.get(leftover)


@on_dir
def test_a_sweep_that_is_under_way_does_not_answer_a_later_gc(faulty, store):
    leftover = ".stagefs/stage/0123456789abcdef-7"
    store.put(leftover, b"1")
    faulty.inject("stall", "list", ".stagefs/stage", nth=2)  # the first is gc's own look
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(stagefs, "gc", faulty.path)
            wait_until(lambda: len(faulty.calls()) == 2)
            later = pool.submit(output, "gc", faulty.path, "--any-writer")
            wait_until(lambda: len(faulty.calls()) == 3)
            faulty.status()  # by now it has asked for its sweep
        finally:
            faulty.heal()
    assert leftover in later.result() and not store.get(leftover)


def test_the_investigation(new_mount, store, tmp_path):
    mount, files = new_mount("keep=30d").start(), {"plan.txt": b"plan", "sub/notes": b"notes"}
    write(mount.path / "docs", files)
    mount.sync()
    shutil.copy("/usr/bin/python3", tmp_path / "cryptor")
    attack = f"""import os
for name in {list(files)}: open("docs/" + name, "w").write("pay up")
os.rename("docs", "docs.locked")"""
    subprocess.run([tmp_path / "cryptor", "-c", attack], cwd=mount.path, check=True)
    assert mount.cold().status()["attic_bytes"] == 9
    (steps,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/forensics.md").read_text(), re.S)
    env = os.environ | {"MNT": str(mount.path), "PATH": f"{BUILD}:{os.environ['PATH']}"}
    said = subprocess.check_output(["sh", "-ec", steps], env=env, text=True)
    assert "cryptor" in said and "/docs -> /docs.locked" in said
    assert read(mount.path / "docs") == files and store.get("docs/plan.txt") == b"plan"


@on_dir
def test_the_views_and_example_queries(mount):
    write(mount.path, {"a": b"12", "d/b": b"12"})
    mount.sync()
    journal = sqlite3.connect(f"file:{mount.state}/journal.db?mode=ro", uri=True)
    for line in (ROOT / "docs/forensics.md").read_text().split("| View |")[1].splitlines()[2:]:
        view, *columns = re.findall(r"`(\w+)`", line)
        cursor = journal.execute(f"SELECT * FROM {view}")
        assert [column[0] for column in cursor.description] == columns
    queries = (ROOT / "tools/queries.sql").read_text().split(";")[:-1]
    answers = [journal.execute(query).fetchall() for query in queries]
    journal.close()
    assert answers[0][0][2:] == (5, 4) and answers[2][0][1:] == (2, 2, "/a") and answers[3] == []
    assert sum(row[3] for row in answers[4]) == 5
