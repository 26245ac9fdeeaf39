"""A refused login is not repeated until the server bans. The core tier has the long pauses."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import servers
import servers_cloud
from login_gates import FtpGate, WebdavGate
from mounts import MIB, STAGEFS, clean_environment, errno_of, published, stagefs, wait_until, write

with_password = pytest.mark.only("ftp", "webdav")
on_ftp, on_webdav = pytest.mark.only("ftp"), pytest.mark.only("webdav")
FILES = {f"f{number}": b"%d" % number * 70000 for number in range(12)}
MOST = 3  # unasked, in ten minutes
BAN = 5


@pytest.fixture
def gate(store, tmp_path):
    for name, data in FILES.items():
        store.put(name, data)
    with (WebdavGate if store.url.startswith("webdav") else FtpGate)(store, tmp_path) as made:
        yield made


def read_all(mount):
    """All at once. What cannot be read is None."""

    def read(name):
        with contextlib.suppress(OSError):
            return (mount.path / name).read_bytes()

    with ThreadPoolExecutor(len(FILES)) as pool:
        return dict(zip(FILES, pool.map(read, FILES)))


def change_password(gate):
    time.sleep(0.1)  # requests that run side by side at this moment would all be refused
    gate.password = "new-word"
    gate.hang_up()


@with_password
@pytest.mark.concurrent
def test_readers_get_nobody_banned_and_a_new_password_is_picked_up(gate, new_mount):
    mount, follower = new_mount(on=gate.store).start(), new_mount("ro", on=gate.store).start()
    mount.sync()  # so that no commit is under way
    change_password(gate)
    for each in mount, follower, mount:
        assert read_all(each) == dict.fromkeys(FILES)
    assert stagefs("cat", mount.path / "f1").returncode == 1
    status = mount.status()
    assert status["refused"] and 1 <= gate.refused < BAN
    for text in status["problem"], mount.said():
        assert "check the user and the password" in text and "stagefs sync" in text
    gate.secret.write_text("new-word")
    assert read_all(mount) == read_all(follower) == FILES
    assert "new-word" not in mount.said()


@with_password
def test_sync_tries_once_and_nothing_is_parked(gate, new_mount, store):
    mount = new_mount("sync=store", on=gate.store).start()
    mount.sync()
    change_password(gate)
    write(mount.path, {"new": b"1"})
    for _ in range(6):  # each asks the writer for a commit
        with pytest.raises(OSError), open(mount.path / "new") as file:
            os.fsync(file)
    assert stagefs("status", "--check", mount.path).returncode == 2
    assert 1 <= (before := gate.refused) < BAN
    done = stagefs("sync", mount.path)
    assert (done.returncode, gate.refused) == (1, before + 1) and "password" in done.stderr
    assert mount.status()["parked"] == []
    gate.password = servers.PASSWORD
    mount.sync()
    assert published(store) == FILES | {"new": b"1"} and not mount.status()["problem"]


@on_ftp
def test_connections_that_outlive_their_password_go_on_working(gate, new_mount, store):
    mount = new_mount(on=gate.store).start()
    gate.password = "new-word"
    many = {f"n{number}": b"1" for number in range(40)}
    write(mount.path, many)
    wait_until(lambda: published(store) == FILES | many)
    assert 1 <= gate.refused <= MOST


@on_ftp
@pytest.mark.parametrize("reply", ["421 Too many connections", "530 Go away"])
def test_a_limit_is_no_refused_password(gate, new_mount, store, reply):
    gate.limit, gate.limit_reply = 2, reply
    mount = new_mount(on=gate.store).start()
    assert read_all(mount) == FILES and gate.turned_away
    gate.hang_up()
    write(mount.path, {"new": b"1"})
    wait_until(lambda: "new" in published(store))
    assert not mount.status()["refused"]


@on_ftp
def test_logins_with_a_good_password_go_together(gate, new_mount):
    mount = new_mount(on=gate.store).start()
    waiting, together = [], threading.Event()

    def await_others():
        waiting.append(1)
        if len(waiting) >= 5:
            together.set()
        together.wait(0.5)
        waiting.pop()

    gate.on_login = await_others
    gate.hang_up()
    assert read_all(mount) == FILES and together.is_set()


@on_webdav
def test_slow_requests_hold_up_no_others(gate, new_mount):
    mount = new_mount(on=gate.store).start()
    assert sorted(os.listdir(mount.path)) == sorted(FILES)
    time.sleep(0.1)
    six = threading.Barrier(6, timeout=20)

    def await_others(exchange):
        if exchange.command == "GET" and Path(exchange.path).name in FILES and not passed:
            passed.append(six.wait())

    passed, gate.on_request = [], await_others
    assert read_all(mount) == FILES and not six.broken


def mount_with_one_more(gate, new_mount, store, name):
    store.put(name, b"1")
    mount = new_mount(on=gate.store).start()
    mount.sync()
    assert len(os.listdir(mount.path)) == len(FILES) + 1
    return mount


@on_webdav
def test_a_request_from_before_the_change_vouches_for_no_others(gate, new_mount, store):
    mount = mount_with_one_more(gate, new_mount, store, "early")
    time.sleep(0.1)

    def answer_late(exchange):
        gate.password = "new-word"
        time.sleep(0.05)

    gate.on_request = answer_late
    with ThreadPoolExecutor() as pool:
        pool.submit((mount.path / "early").read_bytes)
        wait_until(lambda: gate.password == "new-word")
        assert read_all(mount) == dict.fromkeys(FILES)
    assert gate.refused < BAN


@on_webdav
def test_a_directory_with_other_users_pauses_nothing_else(gate, new_mount, store):
    store.put("closed/a", b"1")
    gate.guards = lambda exchange: "/closed" in exchange.path
    mount = new_mount(on=gate.store).start()
    for _ in range(BAN):
        assert errno_of(os.listdir, mount.path / "closed")
    write(mount.path, {"new": b"1"})
    wait_until(lambda: "new" in published(store))
    assert read_all(mount) == FILES and not mount.status()["refused"] and gate.refused == 2
    gate.guards = lambda exchange: False
    mount.sync()
    assert os.listdir(mount.path / "closed") == ["a"]


@on_webdav
def test_the_files_of_a_directory_that_has_been_closed_get_nobody_banned(gate, new_mount, store):
    for name in FILES:
        store.put(f"top/closed/{name}", b"1")
    store.put("top/open", b"2")
    mount = new_mount(on=gate.store).start()
    files = list((mount.path / "top/closed").iterdir())
    gate.guards = lambda exchange: exchange.command == "GET" and "/closed" in exchange.path
    assert errno_of(files[0].read_bytes)
    with ThreadPoolExecutor(len(files)) as pool:
        assert all(pool.map(lambda file: errno_of(file.read_bytes), files))
    assert (mount.path / "top/open").read_bytes() == b"2" and gate.refused < BAN


@on_webdav
@pytest.mark.parametrize("method", ["PUT", "MOVE"])
def test_one_401_in_a_commit_is_got_over(gate, new_mount, store, method):
    mount = new_mount(on=gate.store).start()
    mount.sync()
    gate.guards = lambda exchange: exchange.command == method and not gate.refused
    write(mount.path, {"new": b"1"})
    wait_until(lambda: "new" in published(store))
    assert gate.refused == 1


@on_webdav
def test_a_service_stays_down_where_it_may_only_read(gate, new_mount):
    gate.guards = lambda exchange: exchange.command not in ("GET", "PROPFIND")
    done = stagefs(*new_mount(on=gate.store).arguments(), "--foreground", "--service")
    assert done.returncode == 77 and gate.refused < BAN, done.stderr
    assert read_all(new_mount("ro", on=gate.store).start()) == FILES


@on_webdav
def test_a_refusal_at_another_address_pauses_no_mount(gate, new_mount):
    mount = new_mount(on=gate.store).start()
    gate.guards = lambda exchange: "-other" in exchange.path
    for _ in range(BAN):
        done = stagefs("ls", "--store", f"{gate.store.url}-other", "-o", *gate.store.options, "/")
        assert done.returncode == 1
    assert read_all(mount) == FILES and gate.refused == MOST


@on_webdav
def test_a_slow_request_with_a_new_password_holds_up_no_others(gate, new_mount, store):
    mount = mount_with_one_more(gate, new_mount, store, "slow")
    change_password(gate)
    assert errno_of((mount.path / "f0").read_bytes)
    began, others_done, waits = threading.Event(), threading.Event(), []

    def delay(exchange):
        if exchange.path.endswith("/slow"):
            began.set()
            waits.append(others_done.wait(10))

    gate.on_request = delay
    gate.secret.write_text("new-word")
    with ThreadPoolExecutor() as pool:
        pool.submit((mount.path / "slow").read_bytes)
        assert began.wait(20) and read_all(mount) == FILES
        others_done.set()
    assert all(waits)


@on_ftp
@pytest.mark.parametrize("at_greeting", [True, False])
def test_a_server_in_trouble_has_refused_no_password(gate, new_mount, store, at_greeting):
    mount = new_mount(on=gate.store).start()
    if at_greeting:
        gate.greeting = "500 FTP server shut down -- please try again later"
    gate.on_login = lambda: "500 OOPS: cannot change directory:/home/tester"
    gate.hang_up()
    write(mount.path, {"new": b"1"})
    wait_until(lambda: mount.status()["problem"])
    assert not mount.status()["refused"]
    gate.greeting, gate.on_login = None, lambda: None
    wait_until(lambda: "new" in published(store))


@on_ftp
@pytest.mark.parametrize("is_mended", [True, False])
def test_unmount_tries_a_login(gate, new_mount, store, is_mended):
    mount = new_mount("connections=1", on=gate.store).start()
    change_password(gate)
    write(mount.path, {"new": b"1"})
    wait_until(lambda: mount.status()["refused"])
    if not is_mended:
        done = stagefs("unmount", mount.path)
        assert done.returncode == 75 and "stay in the journal" in done.stderr
        mount.daemon.wait(60)
        gate.secret.write_text("new-word")
        mount.start()
    else:
        gate.password = servers.PASSWORD
    mount.stop()
    assert published(store) == FILES | {"new": b"1"} and gate.refused <= MOST


@with_password
def test_a_promotion_keeps_its_source_until_the_login_works(gate, new_mount, store, tmp_path):
    mount, source = new_mount(on=gate.store).start(), tmp_path / "source"
    source.write_bytes(b"1")
    assert len(os.listdir(mount.path)) == len(FILES)
    mount.sync()
    change_password(gate)
    done = stagefs("promote", "--json", source, mount.path / "new")
    assert done.returncode == 75 and source.exists(), done
    gate.secret.write_text("new-word")
    done = stagefs("wait", mount.path, json.loads(done.stdout)["id"])
    assert done.returncode == 0 and not source.exists() and store.get("new") == b"1", done


@with_password
def test_a_file_that_outgrows_the_cache_goes_on_with_the_new_password(gate, new_mount, store):
    mount, data = new_mount("cache_size=12M", on=gate.store).start(), os.urandom(40 * MIB)
    copy = ["dd", f"of={mount.path}/large", "bs=1M", "status=none"]
    with subprocess.Popen(copy, stdin=subprocess.PIPE) as writer, ThreadPoolExecutor() as pool:
        writer.stdin.write(data[: 20 * MIB])
        change_password(gate)
        pool.submit(writer.communicate, data[20 * MIB :])
        wait_until(lambda: mount.status()["refused"])
        gate.secret.write_text("new-word")
    assert writer.returncode == 0
    mount.sync()
    assert store.get("large") == data and gate.refused < BAN


def helper_for(mount, tmp_path):
    """The command by which an automount calls the program."""
    (tmp_path / "mount.stagefs").symlink_to(STAGEFS)
    return [tmp_path / "mount.stagefs", *mount.arguments()[1:]]


def run(command):
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True)


@on_ftp
def test_new_processes_remember_a_refusal(gate, new_mount, tmp_path):
    mount = new_mount(on=gate.store)
    helper, options = helper_for(mount, tmp_path), ["-o", gate.store.options[0]]
    gate.secret.write_text("wrong-word")
    others = [new_mount(on=gate.store) for _ in range(6)]
    with ThreadPoolExecutor(len(others)) as pool:
        assert set(pool.map(lambda each: each.try_start(), others)) == {1}
    assert run(helper).returncode == 1 and "stagefs doctor" in run(helper).stderr
    assert stagefs("ls", "--store", gate.store.url, *options, "/").returncode == 1
    assert stagefs(*mount.arguments(), "--foreground", "--service").returncode == 77
    inbox = ["inbox", "--service", "--store", gate.store.url, *options, "in", "--output", "out"]
    assert stagefs(*inbox, "--delete", "--", "true").returncode == 77
    assert gate.refused == MOST
    (memory,) = (tmp_path / "state-home/stagefs/logins").iterdir()
    assert "wrong-word" not in memory.read_text() and not memory.stat().st_mode & 0o77

    assert stagefs(*mount.arguments()).returncode == 1 and gate.refused == MOST + 1
    gate.secret.write_text("also-wrong")
    assert run(helper).returncode == run(helper).returncode == 1 and gate.refused == MOST + 2
    gate.password = "also-wrong"
    assert stagefs("doctor", gate.store.url, *options).returncode == 0
    assert run(helper).returncode == 0
    assert stagefs("unmount", mount.path).returncode == 0


@on_webdav
def test_an_inbox_waits_for_the_new_password(gate, new_mount, store):
    store.put("in/a", b"1")
    mount = new_mount(on=gate.store).start()
    places = [mount.path / "in", "--output", mount.path / "out", "--delete", "--stable", "0"]
    command = [STAGEFS, "inbox", "--service", *places, "--", "sh", "-c", 'cp "$0" .']
    with subprocess.Popen(command, env=clean_environment(), stderr=subprocess.PIPE) as inbox:
        try:
            wait_until(lambda: "out/a" in published(store) and "in/a" not in published(store))
            mount.sync()
            change_password(gate)
            store.put("in/b", b"2")
            assert any(b"check the user" in line for line in inbox.stderr)
            gate.secret.write_text("new-word")
            wait_until(lambda: "out/b" in published(store))
        finally:
            inbox.terminate()
            inbox.communicate()
    assert inbox.returncode == -signal.SIGTERM and gate.refused < BAN


@pytest.mark.stores("dir")
def test_a_refused_key_is_tried_again_by_sync(new_mount, tmp_path):
    with contextlib.closing(servers_cloud.Sshd(tmp_path / "server")) as server:
        keys, log = server.work_dir / "authorized_keys", server.work_dir / "server.log"
        mount, key = new_mount(on=server).start(), keys.read_text()
        server.stop()
        keys.write_text("")
        server.start()
        write(mount.path, {"new": b"1"})
        wait_until(lambda: mount.status()["refused"])
        assert stagefs("sync", mount.path).returncode == 1
        wait_until(lambda: log.read_text().count("authenticating user") >= 2)
        keys.write_text(key)
        mount.sync()
        assert log.read_text().count("authenticating user") == 2
        assert published(server) == {"new": b"1"}
        mount.stop()
