"""--no-wait and --timeout hold, polling brings an end, and the cause is the operation's own."""

import contextlib
import json
import os
import pty
import random
import subprocess

import pytest

import servers
from mounts import MIB, STAGEFS, published, read, stagefs, wait_until, write
from test_outcomes import refuse, rename, started
from test_transactions import expect, expect_applied, on_dir, outcome

pytestmark = on_dir


def polled(mount, number):
    """The first outcome that is final."""
    reports = []

    def is_final():
        reports.append(outcome("status", mount.path, number)[1])
        return reports[-1]["outcome"] != "retryable"

    wait_until(is_final)
    return reports[-1]


def test_another_files_trouble_is_told_without_its_name(faulty, tmp_path):
    write(faulty.path, {"a": b"1", "b": b"2"})
    write(tmp_path, {"local": b"3"})
    faulty.sync()
    faulty.inject("fail", "rename", "theirs")
    write(faulty.path, {"theirs": b"4"})
    wait_until(lambda: "theirs" in (faulty.status()["problem"] or ""))
    write(faulty.path, {"copy": b"3"})
    number = started("apply", faulty.path, input=rename("a", "own"))
    for name, words in [
        ("/own", ["status", faulty.path, number]),
        ("/own", ["wait", faulty.path, number, "--timeout", 0]),
        ("/moved", ["promote", faulty.path / "b", faulty.path / "moved", "--timeout", 0]),
        ("/copy", ["remove", tmp_path / "local", "--after", faulty.path / "copy", "--timeout", 0]),
    ]:
        done = stagefs(*words, "--json")
        cause = json.loads(done.stdout)["cause"]
        assert name in cause and "behind another file" in cause, cause
        assert cause.endswith(faulty.status()["problem"].rpartition(": ")[2])
        assert "theirs" not in done.stdout + done.stderr


def test_a_file_that_waits_for_a_refused_one_is_not_called_refused(faulty):
    write(faulty.path, {"flag": b""})
    refuse(faulty, "theirs")
    write(faulty.path, {"out/theirs": b"1"})
    assert stagefs("sync", faulty.path).returncode == 1
    cause = expect_applied("promote", faulty.path / "flag", faulty.path / "out/_SUCCESS")["cause"]
    assert cause.startswith("/out/_SUCCESS waits for another file") and "theirs" not in cause


def test_polling_ends_each_kind_after_a_restart_at_another_path(faulty, new_mount, store, tmp_path):
    other = new_mount(on=servers.Directory(tmp_path / "other")).start()
    top, home = faulty.path, tmp_path / "home"
    write(top, {"within": b"1", "batch": b"2", "job/old": b"3"})
    write(home, {"local": b"4", "later": b"5"})
    write(other.path, {"far": b"6"})
    faulty.sync()
    faulty.inject("fail", "put")
    numbers = [
        started("promote", top / "within", top / "a"),
        started("promote", home / "local", top / "b"),
        started("promote", other.path / "far", top / "c"),
        started("promote", home / "later", top / "d", "--after", other.path / "copy"),
        started("apply", top, input=rename("batch", "e")),
        int(stagefs("run", top / "job", "--no-wait", "--", "mv", "old", "f").stdout),
    ]
    faulty.kill()
    faulty.heal()
    faulty.path = tmp_path / "elsewhere"
    faulty.path.mkdir()
    faulty.start()
    write(other.path, {"copy": b"5"})
    assert [polled(faulty, number)["outcome"] for number in numbers] == ["done"] * len(numbers)
    assert published(store) == dict(a=b"1", b=b"4", c=b"6", d=b"5", e=b"2") | {"job/f": b"3"}
    assert read(home) == {} and published(other.store) == {"copy": b"5"}


def test_an_upload_outlasts_its_command_and_is_sent_once(new_mount, store, tmp_path):
    mount = new_mount("cache_size=8M", "bwlimit=100K").start()
    data = random.randbytes(16 * MIB)
    write(tmp_path, {"large": data})
    words = ["promote", tmp_path / "large", mount.path / "large"]
    report = expect(75, "retryable", *words, "--timeout", 0, cause="in the background")
    assert started(*words) == expect(75, "retryable", *words, "--timeout", 0)["id"] == report["id"]
    stagefs("set", mount.path, "bwlimit=off")
    assert expect(0, "done", *words)["applied"]
    assert store.get("large") == data and not (tmp_path / "large").exists()
    assert mount.status()["bytes_sent"] < 1.5 * len(data)


def test_a_command_that_is_killed_takes_its_worker_along(mount, tmp_path):
    write(tmp_path, {"input": b"1"})
    words = ["promote", tmp_path / "input", mount.path / "f", "--after", mount.path / "never"]
    with subprocess.Popen([STAGEFS, *words, "--timeout", "300"], stderr=subprocess.PIPE) as command:
        assert b"waiting for" in command.stderr.readline()
        command.kill()
    wait_until(lambda: subprocess.run(["fusermount3", "-qu", mount.path]).returncode == 0)
    assert mount.daemon.wait(60) == 0


def test_a_source_that_takes_long_to_hash(mount, tmp_path):
    source = tmp_path / "huge"
    source.touch()
    os.truncate(source, 1 << 40)
    try:
        words = ["remove", source, "--after", mount.path / "f", "--timeout", 0]
        expect(75, "retryable", *words, cause="while hashing")
        number = started("promote", source, mount.path / "f")
        expect(0, "retryable", "status", mount.path, number, cause="not hashed")
    finally:
        os.truncate(source, 1)
    assert polled(mount, number)["outcome"] == "stale" and read(mount.path) == {}


def test_no_wait_below_a_directory_that_cannot_be_listed(new_mount, store, tmp_path):
    store.put("unlisted/a", b"1")
    write(tmp_path, {"input": b"2"})
    mount = new_mount(faulty=True)
    mount.inject("stall", "list", "unlisted")
    number = started("promote", tmp_path / "input", mount.start().path / "unlisted/b")
    mount.heal()
    assert polled(mount, number)["outcome"] == "done" and store.get("unlisted/b") == b"2"


@pytest.mark.parametrize("change", [os.unlink, lambda path: path.write_bytes(b"other")])
def test_a_source_that_changes_while_its_copy_is_awaited(mount, tmp_path, change):
    write(tmp_path, {"input": b"1"})
    number = started("promote", tmp_path / "input", mount.path / "f", "--after", mount.path / "no")
    change(tmp_path / "input")
    report = polled(mount, number)
    assert (report["outcome"], report["applied"], read(mount.path)) == ("stale", False, {})


def test_a_target_that_an_outsider_changes_before_its_check(faulty, store, tmp_path):
    write(tmp_path, {"input": b"1"})
    faulty.inject("fail", "put")
    number = started("promote", tmp_path / "input", faulty.path / "f")
    wait_until((faulty.path / "f").exists)
    faulty.kill()
    faulty.heal()
    faulty.start().sync()
    store.put("f", b"theirs")
    assert polled(faulty, number)["outcome"] == "incomplete" and (tmp_path / "input").exists()
    store.put("f", b"1")
    expect(4, "incomplete", "wait", faulty.path, number, cause="/f")
    expect(0, "done", "promote", tmp_path / "input", faulty.path / "f", "--replace")


def test_a_source_in_another_namespace_is_left_alone(root, mount, tmp_path):
    write(tmp_path, {"private/input": b"1"})
    script = """mount -t tmpfs none private; printf 1 >private/input
                "$0" promote private/input "$1/f" --after "$1/copy" --timeout 0 --json"""
    command = ["unshare", "-m", "sh", "-ec", script, STAGEFS, mount.path]
    number = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)["id"]
    expect(75, "retryable", "wait", mount.path, number, cause="run stagefs wait there")
    write(mount.path, {"copy": b"1"})
    expect(0, "retryable", "status", mount.path, number, cause="run stagefs wait there")
    expect(75, "retryable", "wait", mount.path, number)
    assert (tmp_path / "private/input").exists() and read(mount.path) == {"copy": b"1"}


def on_terminal(*words):
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([STAGEFS, *words], stderr=theirs) as command, open(ours, "rb", 0) as tty:
        os.close(theirs)
        with contextlib.suppress(OSError):  # EIO, once the command has ended
            while part := tty.read(4096):
                shown += part
    assert command.returncode == 0 and shown.endswith(b"\r\033[K"), shown
    return shown.decode().replace("\xa0", " ")


def test_progress_is_drawn_on_a_terminal_only(mount, tmp_path):
    write(tmp_path, {"input": bytes(9 * MIB)})
    words = ["promote", tmp_path / "input", mount.path / "f", "--keep-source"]
    shown = on_terminal(*words, "--timeout", "300")
    assert "hashing 1.0 MiB of 9.0 MiB" in shown and "copying 1.0 MiB of 9.0 MiB" in shown
    assert "files to go" in shown and "reading back" in on_terminal(*words)
    assert stagefs(*words).stderr == ""
