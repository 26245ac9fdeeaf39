"""The command line: starting, stopping, and what it says when something is wrong."""

import errno
import fcntl
import json
import os
import pty
import re
import signal
import sqlite3
import subprocess
import time

import pytest

import servers
from mounts import MIB, ROOT, STAGEFS, errno_of, published, read, stagefs, wait_until, write

on_dir = pytest.mark.stores("dir")


def one_line(done, status, *words):
    assert done.returncode == status, done.stderr
    assert len(done.stderr.splitlines()) == 1
    for word in words:
        assert word in done.stderr


def test_every_command_has_help():
    lines = stagefs("--help").stdout.splitlines()
    commands = [line.split()[0] for line in lines if line.startswith("  ")]
    assert {"mount", "unmount", "sync", "status"} <= set(commands)
    for command in commands:
        assert f"stagefs {command}" in stagefs(command, "--help").stdout
        one_line(stagefs(command, *["a", "b"] * (command == "volumes")), 2, "usage")


@pytest.mark.parametrize(
    "option,hint",
    [
        ("cachesize=1G", '"cache_size"'),
        ("sync=sometimes", "local|store"),
        ("cache_size=1", "at least 4M"),
        ("refresh=soon", "seconds"),
        ("password=hunter2", "password_file"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, option, hint):
    done = stagefs("mount", tmp_path, tmp_path, "-o", option)
    one_line(done, 2, hint)
    assert "hunter2" not in done.stderr


def test_a_wrong_path_or_bucket_is_named(new_mount, store):
    words = new_mount().arguments()
    words[1] += "-missing"
    one_line(stagefs(*words, env=store.env), 1, "-missing")


@pytest.mark.only("ftp", "s3", "webdav")
def test_a_wrong_password_is_not_repeated(new_mount, store, tmp_path, kind):
    (tmp_path / "wrong").write_text("not-the-word\n")
    words = new_mount().arguments(f"password_file={tmp_path}/wrong")
    done = stagefs(*words, env=store.env | {"AWS_SECRET_ACCESS_KEY": "not-the-word"})
    one_line(done, 1, "AWS_SECRET_ACCESS_KEY" if hasattr(store, "bucket") else "password")
    assert "not-the-word" not in done.stderr


@on_dir
@pytest.mark.parametrize("verb,right", [("STOR", "write"), ("RNFR", "rename"), ("DELE", "delete")])
def test_a_missing_right_is_named(new_mount, tmp_path, verb, right):
    server = servers.Vsftpd(tmp_path / "server", cmds_denied=verb)
    try:
        one_line(stagefs(*new_mount(on=server).arguments()), 1, f"this user {right}")
    finally:
        server.close()


@on_dir
def test_directories_must_lie_apart(tmp_path):
    (tmp_path / "inner").mkdir()
    done = stagefs("mount", tmp_path, tmp_path / "inner", "-o", f"state={tmp_path}-state")
    one_line(done, 2, "inside each other")


def test_the_daemon_is_usable_when_mount_returns(new_mount, store, tmp_path):
    mount = new_mount()
    words = ["mount", store.url, mount.path, "-o", ",".join(store.options)]
    env = store.env | {"XDG_STATE_HOME": str(tmp_path / "home")}
    assert stagefs(*words, env=env).returncode == 0
    try:
        write(mount.path, {"f": b"1"})
        state = mount.status()["state"]
        one_line(stagefs(*words, env=env), 1, "mounted on")
    finally:
        assert stagefs("unmount", mount.path).returncode == 0
    assert published(store) == {"f": b"1"}
    assert state.startswith(f"{tmp_path}/home/stagefs/")
    assert os.stat(state).st_mode & 0o777 == 0o700
    secret = servers.PASSWORD.encode()
    assert not any(secret in data for data in read(tmp_path / "home").values())


@on_dir
def test_a_dead_mountpoint_is_cleared(mount, store):
    write(mount.path, {"f": b"1"})
    mount.await_releases()
    mount.daemon.kill()
    mount.daemon.wait()
    one_line(stagefs("sync", mount.path), 1, "died")
    assert stagefs(*mount.arguments()).returncode == 0
    assert stagefs("unmount", mount.path).returncode == 0
    assert published(store) == {"f": b"1"}


@on_dir
@pytest.mark.parametrize("closed", ["<&-", ">&- 2>&-", "<&- >&- 2>&-"])
def test_a_mount_that_is_started_with_closed_streams(new_mount, store, closed):
    mount = new_mount()
    words = ["sh", "-c", f'exec "$@" {closed}', "sh", STAGEFS, *mount.arguments()]
    try:
        assert subprocess.run(words, timeout=60).returncode == 0
        write(mount.path, {"f": b"1"})
        with open(mount.state / "lock") as lock:
            assert errno_of(fcntl.flock, lock, fcntl.LOCK_EX | fcntl.LOCK_NB) == errno.EAGAIN
    finally:
        done = stagefs("unmount", mount.path)
    assert done.returncode == 0 and published(store) == {"f": b"1"}


@on_dir
def test_a_mount_in_use_stays(mount):
    with open(mount.path / "f", "w"):
        assert stagefs("unmount", mount.path).returncode == 1
    assert read(mount.path) == {"f": b""}


@pytest.mark.only("dir")
def test_unmounts_that_fail_leave_no_descriptors(mount):
    def sockets():
        listing = subprocess.run(["ls", "-l", f"/proc/{mount.daemon.pid}/fd"], capture_output=True)
        return listing.stdout.count(b"socket:")

    before = sockets()
    with open(mount.path / "f", "w"):
        for _ in range(3):
            assert stagefs("unmount", mount.path).returncode == 1
    wait_until(lambda: sockets() <= before + 1)


@pytest.mark.parametrize("how", ["unmount", signal.SIGTERM, signal.SIGINT])
def test_stopping_leaves_the_rest_to_the_next_mount(new_mount, store, how):
    mount = new_mount("drain=0.3").start()
    store.stop()
    write(mount.path, {"f": b"x" * 2048})
    if how == "unmount":
        one_line(stagefs("unmount", mount.path), 75, "1 files (2.0")
    else:
        mount.daemon.send_signal(how)
    assert mount.daemon.wait(60) == 75
    assert "1 files (2.0" in mount.said()
    assert not mount.is_mounted()
    store.start()
    mount.start().sync()
    assert published(store) == {"f": b"x" * 2048}


@on_dir
def test_a_signal_publishes_what_is_closed(mount, store):
    write(mount.path, {"f": b"1"})
    mount.daemon.terminate()
    assert mount.daemon.wait(60) == 0
    assert published(store) == {"f": b"1"}


@on_dir
@pytest.mark.parametrize("first", ["umount", "signal"])
def test_only_a_second_signal_ends_the_drain(new_mount, first):
    mount = new_mount("drain=1h", faulty=True).start()
    mount.inject("stall", "put")
    write(mount.path, {"f": b"1"})
    if first == "umount":
        subprocess.run(["fusermount3", "-u", mount.path], check=True)
        time.sleep(0.2)  # so that the signal is likely to meet the drain
    mount.daemon.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        mount.daemon.wait(0.5)
    wait_until(lambda: mount.daemon.terminate() or mount.daemon.poll() is not None)
    assert "stay in the journal" in mount.said()


@on_dir
def test_sync_shows_progress_on_a_terminal(faulty):
    faulty.inject("stall", "put")
    write(faulty.path, {"f": bytes(MIB)})
    leader, terminal = pty.openpty()
    with subprocess.Popen([STAGEFS, "sync", faulty.path], stderr=terminal) as process:
        line = os.read(leader, 200).decode()
        faulty.heal()
    os.close(leader)
    os.close(terminal)
    assert process.returncode == 0
    assert "1 files to go, 0" in line and "MiB" in line and "/s" in line and "left" in line


@on_dir
def test_a_salvage_is_not_done_until_its_names_are_flushed(faulty, tmp_path):
    faulty.inject("fail")
    write(faulty.path, {"d/f": b"1"})
    (tmp_path / "rule").write_text("fail syncfs * 0")
    words = [faulty.program, "salvage", faulty.path, tmp_path / "out"]
    env = {"STAGEFS_FAULTS": str(tmp_path / "rule")}
    done = subprocess.run(words, env=os.environ | env, capture_output=True, text=True)
    one_line(done, 75, "flush")
    assert read(tmp_path / "out") == {"d/f": b"1"}


@pytest.mark.only("dir")
def test_names_cannot_steer_a_terminal(faulty):
    faulty.inject("refuse", "rename", "evil")
    write(faulty.path, {"evil\x1b[2J": b"1"})
    outputs = [stagefs("sync", faulty.path).stderr, stagefs("status", faulty.path).stdout]
    assert all("evil\\x1b[2J" in text and "\x1b" not in text for text in outputs)


@on_dir
def test_other_users_learn_no_names(root, new_mount, tmp_path):
    mount = new_mount("allow_other", faulty=True).start()
    mount.inject("refuse", "rename", "secret")
    write(mount.path, {"secret": b"1"})

    def as_nobody(*words):
        with open(STAGEFS) as program:
            command = [f"/proc/self/fd/{program.fileno()}", *words]
            more = dict(user=servers.NOBODY, pass_fds=[program.fileno()], cwd=mount.path)
            return subprocess.run(command, capture_output=True, text=True, **more)

    for folder in (tmp_path, mount.path.parent):
        folder.chmod(0o711)
    synced, status = as_nobody("sync", "."), as_nobody("status", ".", "--json")
    assert synced.returncode == 1 and json.loads(status.stdout)["published"] is False
    assert "secret" not in synced.stderr + status.stdout
    for words in (["unmount", "."], ["salvage", ".", "x"], ["set", ".", "bwlimit=1K"]):
        assert "only root and the mount's owner" in as_nobody(*words).stderr
    assert mount.status()["settings"]["bwlimit"] == 0


@on_dir
def test_an_idle_mount_makes_no_requests(new_mount):
    mount = new_mount("refresh=0.2").start()
    write(mount.path, {"f": b"1"})
    mount.sync()

    def quiet():
        before = mount.status()["requests"]
        time.sleep(1)
        return mount.status()["requests"] == before

    wait_until(quiet)


@on_dir
def test_a_journal_of_a_newer_format_is_refused(mount):
    mount.stop()
    journal = sqlite3.connect(mount.state / "journal.db")
    journal.execute("PRAGMA user_version = 99")
    journal.close()
    one_line(stagefs(*mount.arguments()), 1, "journal.db has format 99", "upgrade")


@on_dir
def test_the_database_of_another_program_is_left_alone(new_mount):
    mount = new_mount()
    mount.state.mkdir()
    database = sqlite3.connect(mount.state / "journal.db")
    database.executescript("PRAGMA user_version = 1; CREATE TABLE theirs(x)")
    database.close()
    before = (mount.state / "journal.db").read_bytes()
    one_line(stagefs(*mount.arguments()), 3, "is not a stagefs journal")
    assert (mount.state / "journal.db").read_bytes() == before


@on_dir
def test_auto_unmount_clears_the_mountpoint_after_a_kill(new_mount):
    mount = new_mount("auto_unmount").start()
    mount.sync()
    mount.daemon.kill()
    wait_until(lambda: not mount.is_mounted(), 20)


@on_dir
def test_a_state_directory_on_a_fuse_filesystem_is_refused(mount, new_mount):
    words = new_mount("ro").arguments(f"state={mount.path}/state")
    one_line(stagefs(*words, env=mount.store.env), 2, "choose a local disk")


@on_dir
def test_a_damaged_journal_is_named(mount):
    mount.stop()
    (mount.state / "journal.db-wal").unlink()
    (mount.state / "journal.db").write_bytes(b"garbage" * 1000)
    one_line(stagefs(*mount.arguments()), 3, "journal.db is damaged", "rebuild")


def test_the_demonstration(store, tmp_path, kind):
    write(tmp_path / "tree", {f"d{i % 3}/f{i}": bytes([i]) * i for i in range(30)})
    env = os.environ | store.env | {"STAGEFS": str(STAGEFS), "DEMO_TREE": str(tmp_path / "tree")}
    words = [] if kind == "dir" else [store.url, ",".join(store.options)]
    done = subprocess.run([ROOT / "tools/demo", *words], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "all 30 files" in done.stdout
    assert all("/.stagefs/" in key for key in store.keys())


def test_the_table_of_errors_quotes_the_program():
    cells = re.findall(r'^\| (".*?) \|', (ROOT / "docs/errors.md").read_text(), re.M)
    quotes, program = re.findall('"(.*?)"', " ".join(cells)), STAGEFS.read_bytes()
    assert len(quotes) > 20
    assert [quote for quote in quotes if quote.encode() not in program] == []
