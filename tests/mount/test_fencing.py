"""Writers that were replaced, and writers that start at the same moment."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mounts import hidden, published, read, stagefs, wait_until, write
from servers import HOST

OLD = {f"d{i % 3}/old-{i}": b"old" for i in range(9)}
THEIRS = dict.fromkeys([*OLD, "d0/new"], b"the successor's")
SCRIPTS = {
    "delete": "rm */old-*",
    "move": "mv d0/old-0 d0/new",
    "swap": "mv d0/old-0 x; mv d1/old-1 d0/old-0; mv x d1/old-1",
    "replace": "for f in */old-*; do echo zombie >$f; done",
    "move a directory": "mv d0 d3",
}


class Gate:
    """Passes a mount's connections on, and holds back requests that have the wanted text."""

    def __init__(self, port):
        self.port, self.wanted, self.delay = port, None, 0
        self.reached, self.opened = threading.Event(), threading.Event()
        self.listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                server = socket.create_connection((HOST, self.port))
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source, sink, is_request):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            for piece in iter(lambda: source.recv(65536), b""):
                if is_request and self.wanted and self.wanted in piece:
                    self.reached.set()
                    self.opened.wait()
                time.sleep(self.delay * is_request)
                sink.sendall(piece)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def close(self):
        self.opened.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


@pytest.fixture
def gated(new_mount, store):
    if store.url.startswith("sftp:"):
        pytest.skip("a gate cannot read what goes through SSH")
    port = store.relay.server_port if hasattr(store, "relay") else store.port
    gate, direct = Gate(port), f"{HOST}:{port}"
    options = [option.replace(direct, gate.address) for option in store.options]
    mount = new_mount("lease=1", *options)
    mount.url, mount.gate = store.url.replace(direct, gate.address), gate
    yield mount
    gate.close()


def naming_call(kind):
    """On rclone, no upload goes to a name that others read."""
    return "copy" if kind == "rclone-s3" else "put"


def replace_writer(new_mount, store):
    heir = new_mount("takeover", "lease=1").start()
    write(heir.path, THEIRS)
    heir.sync()
    return heir, published(store)


def stays_harmless(zombie, heir, store, expected):
    wait_until(lambda: zombie.status()["role"] == "fenced")
    assert published(store) == expected
    assert read(heir.cold().path) == expected
    assert stagefs("verify", heir.path).returncode == 0


@pytest.mark.stores("dir", "ftp", "s3", "sftp", "webdav", "garage")
@pytest.mark.parametrize("script", ["delete", "move", "replace"])
def test_a_request_that_is_due_after_the_lease_is_not_sent(new_mount, store, kind, script):
    zombie = new_mount("lease=1", faulty=True).start()
    write(zombie.path, OLD)
    zombie.sync()
    on_objects = {"delete": "remove_many", "move": "copy", "replace": naming_call(kind)}
    zombie.inject("stall", on_objects[script] if store.has_objects else "rename", "old-")
    subprocess.run(SCRIPTS[script], shell=True, cwd=zombie.path, check=True)
    wait_until(zombie.calls)
    heir, expected = replace_writer(new_mount, store)
    zombie.heal()
    stays_harmless(zombie, heir, store, expected)


@pytest.mark.stores("ftp", "s3")
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_writer_that_was_stopped_between_two_requests(gated, new_mount, store, script):
    write(gated.start().path, OLD)
    gated.sync()
    gated.gate.wanted = b"/d0"
    with subprocess.Popen(SCRIPTS[script], shell=True, cwd=gated.path):
        assert gated.gate.reached.wait(60)
        gated.daemon.send_signal(signal.SIGSTOP)
        try:
            gated.gate.opened.set()
            heir, expected = replace_writer(new_mount, store)
        finally:
            gated.daemon.send_signal(signal.SIGCONT)
    stagefs("sync", gated.path)
    stays_harmless(gated, heir, store, expected)


@pytest.mark.only("ftp")
def test_a_deletion_that_is_delayed_on_its_way_is_refused(gated, new_mount, store):
    write(gated.start().path, OLD)
    gated.sync()
    gated.gate.wanted = b"old-0\r\nRNTO"
    os.unlink(gated.path / "d0/old-0")
    assert gated.gate.reached.wait(60)
    heir, expected = replace_writer(new_mount, store)
    gated.gate.opened.set()
    stays_harmless(gated, heir, store, expected)


def test_a_late_note_does_not_replace_the_successors(new_mount, store):
    zombie = new_mount("lease=1", faulty=True).start()
    zombie.inject("fail", "put", "stage/", nth=1)  # only the first writer's note tells of this
    write(zombie.path, OLD)
    wait_until(zombie.calls)
    zombie.inject("stall", "put", "done/")
    wait_until(zombie.calls)
    heir, expected = replace_writer(new_mount, store)
    zombie.heal()
    stays_harmless(zombie, heir, store, expected)


def test_a_late_record_does_not_take_a_number_that_was_pruned(new_mount, store, kind):
    zombie = new_mount("lease=1", faulty=True).start()
    write(zombie.path, OLD)
    zombie.sync()
    zombie.inject("stall", naming_call(kind), "record.jsonl")
    subprocess.run(SCRIPTS["replace"], shell=True, cwd=zombie.path, check=True)
    wait_until(zombie.calls)
    heir, expected = replace_writer(new_mount, store)
    assert stagefs("gc", heir.path, "--history", 0).returncode == 0
    records = hidden(store, "log")
    zombie.heal()
    assert stagefs("sync", zombie.path).returncode == 3
    assert (published(store), hidden(store, "log")) == (expected, records)


def test_a_writer_that_lives_on_can_be_replaced_in_mid_commit(new_mount, store):
    first = new_mount("lease=1").start()

    def keep_writing():
        for number in range(10**6):
            with contextlib.suppress(OSError):
                write(first.path, {f"f{number % 5}": b"%d" % number})
            if stagefs("sync", first.path).returncode:
                return

    with ThreadPoolExecutor() as pool:
        pool.submit(keep_writing)
        wait_until(lambda: published(store))
        try:
            heir, expected = replace_writer(new_mount, store)
            wait_until(lambda: first.status()["role"] == "fenced")
        finally:
            first.kill()
    assert published(store) == read(heir.cold().path) == expected


@pytest.mark.stores("dir")
def test_a_takeover_that_died_leaves_the_store_to_the_next(faulty, new_mount, store):
    faulty.kill()
    faulty.start("lease=0.5").hold()
    faulty.inject("stall", "put", "done/")
    write(faulty.path, OLD)
    faulty.let_go()
    wait_until(faulty.calls)
    faulty.kill()
    faulty.heal()
    heir = new_mount("takeover", faulty=True)
    heir.inject("die", "put", "successor")
    assert heir.try_start() == -signal.SIGKILL
    assert faulty.try_start() == 3 and "has taken over" in faulty.said()
    assert read(faulty.start("takeover").path) == read(faulty.cold().path) == OLD


@pytest.mark.stores("dir", "s3", "garage")
def test_of_two_writers_that_claim_at_once_only_one_mounts(mount, new_mount, store, kind):
    mount.stop()
    slow, quick = new_mount("lease=1", faulty=True), new_mount()
    slow.inject("stall", naming_call(kind), "record.jsonl")
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(slow.try_start)
        wait_until(slow.calls)
        try:
            write(quick.start().path, OLD)
            quick.sync()
        finally:
            slow.heal()
    assert starting.result() == 3
    assert read(quick.cold().path) == OLD
    assert stagefs("verify", quick.path).returncode == 0


@pytest.mark.only("garage")
def test_of_many_writers_without_conditions_only_one_mounts(mount, new_mount, store):
    mount.stop()
    for _ in range(3):
        rivals = [new_mount() for _ in range(4)]
        with ThreadPoolExecutor() as pool:
            statuses = list(pool.map(lambda rival: rival.try_start(), rivals))
        assert sorted(map(str, statuses)) == ["3", "3", "3", "None"]
        rivals[statuses.index(None)].stop()
    assert stagefs("verify", mount.start().path).returncode == 0
    assert hidden(store, "turn") == []


def test_a_sweep_spares_the_trials_of_a_mount_that_is_starting(mount, new_mount, store):
    mount.stop()
    slow = new_mount(faulty=True)
    slow.inject("stall", "remove", "probe-")
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(slow.try_start)
        try:
            wait_until(lambda: any("-2 " in call for call in slow.calls()))
            trial = next(call.split()[1] for call in slow.calls() if "-2 " in call)
            assert stagefs("gc", mount.start().path).returncode == 0
            assert store.get(trial)
        finally:
            slow.heal()
    assert starting.result() == 3, slow.said()


def test_the_next_mount_sweeps_the_trials_of_one_that_died(new_mount, store):
    mount = new_mount(faulty=True)
    mount.inject("die", "put", "probe-")
    assert mount.try_start() == -signal.SIGKILL and hidden(store, "stage")
    mount.heal()
    mount.start().stop()
    assert hidden(store, "stage") == []


@pytest.mark.stores("s3")
def test_a_step_may_take_longer_than_the_lease(new_mount, store):
    mount = new_mount("lease=0.3", "connections=1", "verify=readback", "bwlimit=200K").start()
    files = {name: os.urandom(200_000) for name in "ab"}
    write(mount.path, files)
    mount.sync()
    assert published(store) == files


@pytest.mark.stores("s3", "garage")
def test_a_store_may_answer_more_slowly_than_the_lease_lasts(gated, store):
    gated.gate.delay = 0.1
    write(gated.start("lease=0.1").path, {"file": b"1"})
    gated.sync()
    assert published(store) == {"file": b"1"}
