"""The feed of finished commits. The core tier compares it with the model."""

import base64
import hashlib
import json
import os
import shutil
import signal
import subprocess

import pytest

from mounts import EXCHANGE, STAGEFS, clean_environment, read, renameat2, stagefs, write


def ask(source, after):
    return stagefs("changes", source, "--after", after, "--json")


def feed(source, after=0):
    done = ask(source, after)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def brief(lines):
    return [(line["change"], line["path"]) for line in lines]


def replayed(lines):
    files = {}
    for line in lines:
        exact = base64.b64decode(line.get("path_base64", ""))
        path = (os.fsdecode(exact) or line["path"])[1:]
        assert (line["change"] == "added") == (path not in files)
        files[path] = line["size"], line["sha256"]
        if line["change"] == "removed":
            del files[path]
    return files


def hashed(files):
    return {name: (len(data), hashlib.sha256(data).hexdigest()) for name, data in files.items()}


def commit(mount, files):
    write(mount.path, files)
    mount.sync()
    return mount.status()["commit"]


def refused(source, after, words, status=1):
    done = ask(source, after)
    assert (done.returncode, done.stdout) == (status, "") and words in done.stderr, done.stderr


def record(store, number):
    return store.root / f".stagefs/log/{number:012}"


@pytest.mark.stores("dir")
@pytest.mark.parametrize("links", ["copy", "record"])
def test_every_source_gives_the_same_lines(new_mount, store, links):
    mount = new_mount(f"links={links}").start()
    odd = "d/\x1b[2J\n" + os.fsdecode(b"\xff")
    first = commit(mount, {"d/sub/a": b"1", odd: b"22", "x": b"333", "same": b"4"})
    os.link(mount.path / "x", mount.path / "d/link")
    os.symlink("x", mount.path / "symbolic")
    os.chmod(mount.path / "x", 0o600)
    second = commit(mount, {"same": b"4"})
    assert brief(feed(mount.path, first)) == [("added", "/d/link")]
    os.rename(mount.path / "d", mount.path / "e")
    renameat2(mount.path / "same", mount.path / "e/sub/a", EXCHANGE)
    commit(mount, {"x": b"55555"})
    lines, follower = feed(mount.path), new_mount("ro").start()
    assert replayed(lines) == hashed(read(mount.path))
    for source in (mount.path, mount.state, store.url, follower.path):
        assert feed(source, second) == [line for line in lines if line["commit"] > second]
        assert feed(source, lines[-1]["commit"]) == []
    assert feed(mount.path / "e/sub") == [each for each in lines if "/e/sub/" in each["path"]]
    text = stagefs("changes", store.url, "--after", 0).stdout
    assert "\x1b" not in text and len(text.splitlines()) == len(lines)


@pytest.mark.stores("dir")
def test_a_commit_counts_only_once_it_is_done(faulty, store):
    cursor = commit(faulty, {"a": b"1"})
    faulty.inject("fail", "rename", "late")
    write(faulty.path, {"late": b"2"})
    assert stagefs("sync", faulty.path, "--timeout", "0.3").returncode == 75
    assert record(store, cursor + 1).exists()
    assert feed(faulty.path, cursor) == feed(store.url, cursor) == []
    faulty.inject("refuse", "rename", "late")
    assert stagefs("sync", faulty.path).returncode == 1
    assert feed(store.url, cursor) == []
    faulty.heal()
    last = commit(faulty, {})
    assert [(each["commit"], each["path"]) for each in feed(store.url, cursor)] == [(last, "/late")]


@pytest.mark.stores("dir")
def test_a_poll_reads_only_new_records_and_passes_over_none(mount, store):
    numbers = [commit(mount, {name: name.encode()}) for name in ("a", "b", "c", "d")]
    for source in (mount.path, store.url):
        refused(source, numbers[-1] + 1, "there is no commit")
    for words in ([], ["--after", "-1"], ["--after", "now"]):
        assert stagefs("changes", mount.path, *words).returncode == 2
    script = "echo longer >a; echo >e"
    assert stagefs("run", mount.path, "--relative", "--", "sh", "-c", script).returncode == 0
    mount.stop()
    (record(store, numbers[1]) / "record.jsonl").write_text("{}\n")
    refused(store.url, 0, "is damaged", 3)
    later = [("added", "/c"), ("added", "/d"), ("changed", "/a"), ("added", "/e")]
    assert brief(feed(store.url, numbers[1])) == later
    shutil.rmtree(record(store, numbers[1]))
    refused(store.url, numbers[0], "missing", 3)


@pytest.mark.stores("dir")
def test_pruning_leaves_an_old_cursor_behind(mount, store):
    old, cursor = commit(mount, {"d/a": b"1"}), commit(mount, {"d/b": b"2"})
    assert stagefs("gc", mount.path, "--history", "0").returncode == 0
    os.rename(mount.path / "d", mount.path / "e")
    mount.sync()
    for source in (mount.path, store.url):
        refused(source, old, f"manifest --at {cursor}")
        assert [line["path"] for line in feed(source, cursor)] == ["/d/a", "/d/b", "/e/a", "/e/b"]


@pytest.mark.only("ftp")
def test_following_outlasts_an_outage_and_ends_with_its_reader(mount, store, running, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    commit(mount, {"a": b"1"})

    def follow(*source):
        env = {**clean_environment(), **store.env, "TMPDIR": str(scratch)}
        words = [STAGEFS, "changes", *source, "--after", "0", "--follow"]
        return subprocess.Popen(words, env=env, stdout=-1, stderr=-1, text=True)

    remote = follow(store.url, *(word for each in store.options for word in ("-o", each)))
    followers = [remote, follow(mount.path), follow(mount.state), follow(mount.path)]
    try:
        assert all(each.stdout.readline().endswith(" /a\n") for each in followers)
        running("ftp").stop()
        assert "trying again" in remote.stderr.readline()
        running("ftp")
        commit(mount, {"b": b"2"})
        assert all(each.stdout.readline().endswith(" /b\n") for each in followers)
        followers[0].stdout.close(), followers[1].stdout.close(), followers[2].terminate()
        ends = [-each.wait(60) for each in followers[:3]]
        assert ends == [signal.SIGPIPE, signal.SIGPIPE, signal.SIGTERM]
        assert os.listdir(scratch) == []
        mount.stop()
        assert followers[3].wait(60) == 75
    finally:
        for each in followers:
            each.kill()
            each.wait()
