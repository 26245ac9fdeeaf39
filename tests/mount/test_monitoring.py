"""Watching and steering a mount: status, --check, metrics, bwlimit and connections."""

import http.client
import os
import signal
import socket
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import servers
from mounts import MIB, published, stagefs, wait_until, write
from test_commands import on_dir, one_line


def check(mount, verdict, *options, says=""):
    done = stagefs("status", "--check", mount.path, *options)
    assert done.returncode == ["OK", "WARNING", "CRITICAL", "UNKNOWN"].index(verdict), done.stdout
    assert done.stdout.startswith(f"STAGEFS {verdict} - ") and done.stdout.count("\n") == 1
    assert says in done.stdout


@on_dir
def test_check_follows_a_backlog_and_an_outage(faulty):
    faulty.sync()
    check(faulty, "OK", "--warning", 0, "--critical", 0, says="everything is on the store | age=0s")
    quiet = stagefs("status", "--check", "--quiet", faulty.path)
    assert (quiet.returncode, quiet.stdout) == (0, "")
    faulty.inject("stall", "put")
    write(faulty.path, {"f": b"123"})
    check(faulty, "OK", says="backlog=3B")
    wait_until(lambda: faulty.status()["backlog"]["age"] >= 1)
    check(faulty, "WARNING", "--warning", 1, "--quiet", says="under way")
    check(faulty, "CRITICAL", "--critical", 1)
    faulty.inject("fail")
    wait_until(lambda: faulty.status()["problem"])
    check(faulty, "WARNING", says="connection reset")
    first, second = stagefs("status", faulty.path).stdout.splitlines()[:2]
    assert f"NOT everything since {faulty.status()['backlog']['since']}" in first
    assert second.startswith("problem    since 2") and "connection reset" in second
    faulty.heal()
    faulty.sync()
    check(faulty, "OK")


@on_dir
def test_check_is_critical_for_what_needs_a_person(faulty, new_mount):
    faulty.inject("refuse", "rename", "a|b")
    write(faulty.path, {"a|b": b"1"})
    assert stagefs("sync", faulty.path).returncode == 1
    check(faulty, "CRITICAL", says="1 parked")
    assert faulty.status()["backlog"]["since"]
    faulty.heal()
    faulty.sync()
    new_mount("takeover").start()
    write(faulty.path, {"g": b"1"})
    wait_until(lambda: faulty.status()["role"] == "fenced")
    check(faulty, "CRITICAL")


@on_dir
def test_check_warns_after_a_conflict(mount, store):
    write(mount.path, {"f": b"1"})
    mount.sync()
    store.put("f", b"theirs")
    write(mount.path, {"f": b"ours"})
    assert stagefs("sync", mount.path).returncode == 3
    check(mount, "WARNING", says="1 notices")


@on_dir
def test_check_needs_no_working_daemon(mount):
    check(mount, "UNKNOWN", "--warning", "soon", says="--warning soon")
    check(mount, "UNKNOWN", "--wrong")
    mount.daemon.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, mount.daemon.pid, os.WSTOPPED)
        check(mount, "CRITICAL", "--timeout", 0.2, says="does not answer")
    finally:
        mount.daemon.kill()
        mount.daemon.wait()
    check(mount, "CRITICAL", says="died")
    mount.kill()
    check(mount, "CRITICAL", says="not on a stagefs mount")


def samples(text, mount):
    found = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            assert sample.labels.pop("mountpoint") == str(mount.path)
            name = ":".join([sample.name.removeprefix("stagefs_"), *sample.labels.values()])
            found[name] = sample.value
    return found


def fetch(port, path="/metrics"):
    connection = http.client.HTTPConnection(servers.HOST, port, timeout=60)
    connection.request("GET", path)
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def sockets(mount, state):
    """The local and the remote end of each of the daemon's TCP sockets in that state."""
    own = {os.path.realpath(fd) for fd in Path(f"/proc/{mount.daemon.pid}/fd").iterdir()}
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
    return {
        (row[1], row[2])
        for row in rows
        if row[3] == {"open": "01", "listening": "0A"}[state]
        and f"/proc/{mount.daemon.pid}/fd/socket:[{row[9]}]" in own
    }


@on_dir
@pytest.mark.concurrent
def test_metrics(new_mount, tmp_path):
    (port, claim), file = servers.reserve_port(), tmp_path / "stagefs.prom"
    mount = new_mount(f"metrics_port={port}", f"metrics_file={file}", "cache_size=9M", faulty=True)
    mount.start().sync()
    assert samples(file.read_text(), mount)["up"] == 1
    assert [local for local, _ in sockets(mount, "listening")] == [f"0100007F:{port:04X}"]
    one_line(stagefs(*new_mount(f"metrics_port={port}").arguments()), 1, "another metrics_port")

    mount.inject("refuse", "rename", "secret")
    write(mount.path, {"secret": b"12345"})
    assert stagefs("sync", mount.path).returncode == 1
    mount.inject("fail")
    write(mount.path, {"other": b"1"})
    wait_until(lambda: samples(fetch(port)[1], mount)["problem"] == 1)
    with socket.create_connection((servers.HOST, port)) as overlong:
        overlong.sendall(b"GET /" + b"x" * 9000)
        texts = [fetch(port)[1], stagefs("status", mount.path, "--prometheus").stdout]
    for text in texts:
        found = samples(text, mount)
        assert (found["published"], found["parked"], found["backlog_files"]) == (0, 1, 1)
        assert found["writing"] == 0
        assert found["cache_limit_bytes"] == 9 * MIB and "secret" not in text
        assert found["errors_total:warning"] > 0 and found["requests_total:put"] > 0
    assert fetch(port, "/")[0] == 404
    mount.heal()
    mount.stop()
    assert samples(file.read_text(), mount)["up"] == 0
    claim.close()


@on_dir
def test_a_wrong_metrics_file_is_refused_before_the_claim(new_mount, store, tmp_path):
    mount = new_mount()
    one_line(stagefs(*mount.arguments(f"metrics_file={mount.path}/m")), 2, "outside the mount")
    one_line(stagefs(*mount.arguments(f"metrics_file={tmp_path}/no/m")), 1, f"{tmp_path}/no")
    assert store.keys() == []


@pytest.mark.concurrent
def test_bwlimit_holds_uploads_until_it_is_lifted(new_mount, store):
    """At this limit the files need hours, and a slow machine can only send less."""
    began, files = time.monotonic(), {name: os.urandom(4 * MIB) for name in "abc"}
    mount = new_mount("bwlimit=1K").start()
    write(mount.path, files)
    assert stagefs("sync", mount.path, "--timeout", 1).returncode == 75
    assert mount.status()["bytes_sent"] <= (time.monotonic() - began + 1) * 1024
    assert published(store) == {}
    assert "1.0" in stagefs("status", mount.path).stdout.split("bwlimit  ")[1].splitlines()[0]
    assert stagefs("set", mount.path, "bwlimit=off").returncode == 0
    mount.sync()
    assert published(store) == files


@on_dir
def test_bwlimit_is_shared_by_all_uploads(mount):
    assert stagefs("set", mount.path, "BWLimit=2M/s").returncode == 0
    began = time.monotonic()
    write(mount.path, {f"f{i}": os.urandom(MIB // 8) for i in range(8)})
    mount.sync()
    assert time.monotonic() - began > 0.45


@on_dir
def test_set_changes_all_or_nothing(mount):
    one_line(stagefs("set", mount.path, "bwlimit=1M", "keep=1d"), 2, "only bwlimit and log_level")
    one_line(stagefs("set", mount.path, "bwlimit=500"), 2, "from 1K")
    one_line(stagefs("set", mount.path, "bwlimt=1M"), 2, '"bwlimit"')
    assert mount.status()["settings"]["bwlimit"] == 0


@pytest.mark.only("ftp")
def test_connections_bounds_the_logins(new_mount, store):
    mount = new_mount("connections=2").start()
    write(mount.path, {f"f{i}": os.urandom(9999) for i in range(60)})
    mount.sync()
    remotes = [remote for _, remote in sockets(mount, "open")]
    assert 1 <= remotes.count(f"0100007F:{store.port:04X}") <= 2
