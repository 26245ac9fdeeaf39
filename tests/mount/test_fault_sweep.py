"""Fails store calls in turn, on real servers. STAGEFS_SWEEP_STRIDE=N takes only every Nth.

tests/core takes every call of a commit, so only a sample of those is taken here.
"""

import contextlib
import hashlib
import os
import shutil

import pytest

from killed import bring_back, commands, kill_writer
from mounts import EXCHANGE, hidden, published, read, renameat2, stagefs, write

STRIDE = int(os.environ.get("STAGEFS_SWEEP_STRIDE", 1))
SAMPLE = 4 * STRIDE + 1
ACTIONS = ["fail", "lose", "refuse", "die", "die-and-forget"]
OPTIONS = ["connections=1", "lease=0.3"]  # each takeover waits for the lease
FOUND = {"found/unread": b"was on the store"}
BEFORE = {
    **{name: name.encode() for name in ["a/1", "b/2", "x", "y", "file", "dir/z", "old", "held"]},
    "changed": b"first",
    "tmp/part": b"part",
}
# Between them these need every kind of step: a move, a swap, a gathering and an early deletion,
# a replacement, a large upload, a marker, the attic, a new time and a late deletion.
OPERATIONS = [
    lambda root: renameat2(root / "a", root / "b", EXCHANGE),
    lambda root: renameat2(root / "x", root / "y", EXCHANGE),
    lambda root: os.unlink(root / "file"),
    lambda root: os.mkdir(root / "file"),
    lambda root: os.rename(root / "dir/z", root / "file/z"),
    lambda root: os.rmdir(root / "dir"),
    lambda root: (root / "dir").write_bytes(b"now a file"),
    lambda root: (root / "changed").write_bytes(b"later"),
    lambda root: (root / "tmp/large").write_bytes(bytes(range(256)) * 1200),
    lambda root: (root / "tmp/_SUCCESS").write_bytes(b""),
    lambda root: os.rename(root / "tmp", root / "out"),
    lambda root: os.rename(root / "found/unread", root / "moved"),
    lambda root: os.utime(root / "moved", (10**9, 10**9)),
    lambda root: os.unlink(root / "held"),
    lambda root: os.unlink(root / "old"),
]


def prefixes(local):
    write(local, FOUND | BEFORE)
    states = [read(local)]
    for operation in OPERATIONS:
        operation(local)
        states.append(read(local))
    return states


def prepare(mount):
    mount.store.fresh()
    for key, data in FOUND.items():
        mount.store.put(key, data)
    shutil.rmtree(mount.state, ignore_errors=True)
    write(mount.start().path, BEFORE)
    os.listdir(mount.path / "found")
    mount.hold()


def change(mount):
    """Returns how many operations were acknowledged."""
    done = 0
    with contextlib.suppress(OSError), open(mount.path / "held", "rb"):
        for operation in OPERATIONS:
            operation(mount.path)
            done += 1
        stagefs("sync", mount.path)
    return done


def sweep(mount, action, prepare, change, check, stride=STRIDE):
    """Runs change() with each of its store calls failing in turn. Returns how many there were."""
    for nth in range(1, 1000, stride):
        prepare(mount)
        mount.inject(action.split("-")[0], nth=nth)
        outcome = change(mount)
        fired = len(mount.calls()) >= nth
        mount.heal()
        mount.let_go()
        try:
            if action.startswith("die"):
                mount.kill()
                if action == "die-and-forget":
                    mount.forget()
                mount.start("takeover")
            mount.sync()
            check(outcome)
        except AssertionError as error:
            raise AssertionError(f"{action} at call {nth}: {mount.calls()[-3:]}") from error
        mount.stop()
        if not fired:
            return nth // stride
    pytest.fail("the calls never ended")


@pytest.mark.stores("dir", "s3")
@pytest.mark.parametrize("action", ACTIONS)
def test_some_calls_of_a_commit(new_mount, store, tmp_path, action, record_property):
    mount, states = new_mount(*OPTIONS, faulty=True), prefixes(tmp_path / "local")

    def check(done):
        found = read(mount.path)
        assert found in (states if action == "die-and-forget" else states[done : done + 2])
        assert published(store) == found
        assert mount.status()["notices"] == []
        assert read(mount.cold().path) == found
        mount.sync()
        assert hidden(store, "attic") == []

    points = sweep(mount, action, prepare, change, check, SAMPLE)
    assert points * SAMPLE > 40
    record_property("fault points", points)


@pytest.mark.stores("s3")
@pytest.mark.parametrize("action", ["lose", "die-and-forget"])
def test_every_call_for_one_large_file(new_mount, store, action, record_property):
    mount, data = new_mount(*OPTIONS, faulty=True), bytes(range(256)) * 1200

    def change(mount):
        write(mount.path, {"changed": data})
        stagefs("sync", mount.path)

    def check(_):
        found = read(mount.path)
        lost = action == "die-and-forget" and found == FOUND | BEFORE
        assert published(store) == found and (lost or found == FOUND | BEFORE | {"changed": data})

    record_property("fault points", sweep(mount, action, prepare, change, check))


@pytest.mark.stores("dir", "s3")
def test_every_call_after_a_killed_writer(new_mount, store, kind, record_property):
    action = "die-and-forget" if kind == "dir" else "refuse"
    mount, good = new_mount(*OPTIONS, faulty=True), {"old": b"published", "new": b"only local"}

    def prepare(mount):
        store.fresh()
        shutil.rmtree(mount.state, ignore_errors=True)
        write(mount.start().path, {"old": good["old"]})
        mount.hold()

    def change(mount):
        with contextlib.suppress(OSError, AssertionError):
            write(mount.path, {"new": good["new"]})
            for name in good:
                kill_writer(mount.path / name)
            stagefs("sync", mount.path)

    def check(_):
        bring_back(*commands(mount.cold()).values())
        found = published(store)
        assert found == good or (action == "die-and-forget" and found == {"old": good["old"]})

    record_property("fault points", sweep(mount, action, prepare, change, check))


def with_commands(mount, local):
    """For each command: its words, its input, and the files once it is done."""
    start, here = FOUND | BEFORE, mount.path
    rest = {name: data for name, data in start.items() if name not in ("x", "old")}
    batch = '{"op":"rename","path":"x","to":"changed"}\n{"op":"remove","path":"old"}'
    words = [here / "new/x", "--sha256", hashlib.sha256(b"x").hexdigest()]
    promoted = rest | {"old": b"old", "new/x": b"x"}
    return {
        "promote": (["promote", here / "x", *words], None, promoted),
        "import": (["promote", local, *words], None, start | {"new/x": b"x"}),
        "remove": (["remove", local, "--after", here / "x"], None, start),
        "apply": (["apply", here, "--key", "k"], batch, rest | {"changed": b"x"}),
        "run": (
            ["run", here, "--", "sh", "-c", "rm -f x old; printf x >changed"],
            None,
            rest | {"changed": b"x"},
        ),
    }


@pytest.mark.stores("dir", "s3")
@pytest.mark.parametrize("action", ["lose", "die", "die-and-forget"])
@pytest.mark.parametrize("command", ["promote", "import", "remove", "apply", "run"])
def test_every_call_of_a_command(new_mount, store, tmp_path, action, command, record_property):
    mount, local = new_mount(*OPTIONS, faulty=True), tmp_path / "input"
    words, text, after = with_commands(mount, local)[command]

    def change(_):
        local.write_bytes(b"x")
        return stagefs(*words, input=text).returncode

    def check(status):
        found = read(mount.path)
        assert found == published(store) and found in (after, FOUND | BEFORE)
        assert found == after or (status != 0 and local.exists())
        again = stagefs(*words, input=text)
        assert again.returncode == 0, again.stderr
        assert read(mount.path) == published(store) == after
        assert local.exists() == (command not in ("import", "remove"))

    record_property("fault points", sweep(mount, action, prepare, change, check))
