"""The inbox: a file leaves it together with its result, or not at all."""

import json
import os
import random
import signal
import subprocess
import time

import pytest

from mounts import STAGEFS, clean_environment, published, read, stagefs, wait_until, write
from test_no_mount import Unmounted

on_dir = pytest.mark.stores("dir")
UPPER = 'tr a-z A-Z <"$1" >"$(basename "$1")"'


def inbox(top, script, *more, output="out", archive="archive", stable=0):
    places = [f"{top}/in", "--output", f"{top}/{output}"]
    places += ["--archive", f"{top}/{archive}"] if archive else ["--delete"]
    return ["inbox", *places, "--stable", stable, *more, "--", "sh", "-ec", script, "sh"]


def start(words, **more):
    return subprocess.Popen([STAGEFS, *map(str, words)], env=clean_environment(), **more)


def gated(gate):
    """A script that says when it has begun, and waits."""
    return f"touch {gate}; while [ -e {gate} ]; do sleep 0.01; done; {UPPER}"


@on_dir
def test_each_file_has_its_own_end(mount, store):
    waiting = {"in/.hidden": b"", "in/x.PART": b"", "in/below/y": b""}
    odd = "-a 'b\n$(c)"
    write(mount.path, {f"in/{odd}": b"good", "in/bad": b"broken", "old/" + odd: b"yesterday"})
    write(mount.path, waiting)
    script = f'{UPPER}; printf %s "$1" >path; ! grep -q broken "$1"'
    words = inbox(mount.path, script, "--once", "--json", archive="old")
    with open(mount.path / "in/open", "wb"):
        done = stagefs(*words)
    assert done.returncode == 1 and "/in/bad" in done.stderr
    [line] = map(json.loads, done.stdout.splitlines())
    assert (line["outcome"], line["path"]) == ("done", f"/in/{odd}")
    (mount.path / "in/open").unlink()
    results = {f"out/{odd}": b"GOOD", "out/path": bytes(mount.path / "in" / odd)}
    files = waiting | results | {f"old/{odd}": b"yesterday", line["to"][1:]: b"good"}
    assert read(mount.path) == files | {"in/bad": b"broken"}

    failed = ["--once", "--failed", mount.path / "in/failed"]
    missing = stagefs(*inbox(mount.path, "", *failed)[:-4], "no-such-program")
    assert missing.returncode == 1 and (mount.path / "in/bad").exists()
    assert stagefs(*inbox(mount.path, script, *failed)).returncode == 1
    assert store.get("in/failed/bad") == b"broken" and store.get("out/bad") is None
    assert stagefs("tx", "list", mount.path).stdout == ""


@on_dir
@pytest.mark.parametrize("output, flags", [("in/out", []), (".", []), ("out", ["--relative"])])
def test_a_command_cannot_harm_its_file(mount, store, output, flags):
    write(mount.path, {"in/a": b"1"})
    script = 'echo more >>"$1"; mv "$1" result'
    failing = inbox(mount.path, script + "; false", "--once", *flags, output=output)
    assert stagefs(*failing).returncode
    assert read(mount.path) == {"in/a": b"1"}
    done = stagefs(*inbox(mount.path, script, "--once", *flags, output=output))
    assert done.returncode == 0, done.stderr
    assert published(store) == {"archive/a": b"1", os.path.normpath(f"{output}/result"): b"1more\n"}


@on_dir
def test_places_must_allow_one_transaction(mount, tmp_path):
    write(mount.path, {"in/a": b"1"})
    for wrong in ["--archive", tmp_path], ["--archive", "in"], ["--archive", "x", "--delete"], []:
        done = stagefs("inbox", "in", "--output", "out", *wrong, "--", "true", cwd=mount.path)
        assert done.returncode == 2, done.stderr
    assert "no directory" in stagefs(*inbox(mount.path / "typo", "true", "--once")).stderr


@pytest.mark.parametrize("archive", ["archive", None])
@pytest.mark.only("ftp")
def test_a_file_that_is_replaced_under_its_command(mount, store, tmp_path, archive):
    store.put("in/a", b"first")
    assert stagefs("refresh", mount.path).returncode == 0
    job = start(inbox(mount.path, gated(tmp_path / "gate"), "--once", archive=archive))
    wait_until((tmp_path / "gate").exists)
    store.put("in/a", b"later")
    (tmp_path / "gate").unlink()
    assert job.wait(60) == 0 and published(store) == {"in/a": b"later"}
    assert stagefs(*inbox(mount.path, UPPER, "--once", archive=archive)).returncode == 0
    assert published(store) == {"out/a": b"LATER"} | ({"archive/a": b"later"} if archive else {})
    mount.sync()


@pytest.mark.only("ftp")
def test_a_file_that_is_replaced_within_its_second(new_mount, store):
    bare = Unmounted(new_mount())
    store.put("in/a", b"first")
    file = store.root / "in/a"
    os.utime(file, (time.time() + 1,) * 2)  # its tick must still run when it is listed
    script = f"{UPPER}; printf later >next; touch -r {file} next; mv next {file}"
    bare(*inbox("", script, "--once"))
    assert published(store) == {"in/a": b"later"}


@pytest.mark.parametrize("archive", ["archive", None])
@pytest.mark.stores("dir", "s3")
def test_a_file_that_is_replaced_under_its_commit(faulty, store, tmp_path, archive):
    store.put("in/a", b"first")
    assert stagefs("refresh", faulty.path).returncode == 0
    job = start(inbox(faulty.path, gated(tmp_path / "gate"), "--once", archive=archive))
    wait_until((tmp_path / "gate").exists)
    faulty.hold().inject("stall", "put", ".stagefs/stage")
    (tmp_path / "gate").unlink()
    wait_until(faulty.calls)
    store.put("in/a", b"the correction")
    faulty.heal()
    assert job.wait(60) == 0
    first = {"out/a": b"FIRST"} | ({"archive/a": b"first"} if archive else {})
    assert published(store) == first | {"in/a": b"the correction"}
    assert stagefs(*inbox(faulty.path, UPPER, "--once", archive=archive)).returncode == 0
    assert store.get("out/a") == b"THE CORRECTION" and store.get("in/a") is None


@on_dir
def test_a_file_stays_on_the_store_while_its_result_is_refused(faulty, store):
    write(faulty.path, {"in/a": b"a"})
    faulty.sync()
    faulty.inject("refuse", "rename", "out/a")
    for _ in "the run that takes it", "the next":
        assert stagefs(*inbox(faulty.path, UPPER, "--once")).returncode == 75
        assert published(store) == {"in/a": b"a"}
    faulty.heal()
    faulty.sync()
    assert published(store) == {"archive/a": b"a", "out/a": b"A"}


@on_dir
def test_a_file_costs_no_listing(mount):
    count = 12
    write(mount.path, {f"in/{n}": b"a" for n in range(count)})
    mount.sync()
    before = mount.status()["requests"]["list"]
    assert stagefs(*inbox(mount.path, UPPER, "--once")).returncode == 0
    assert mount.status()["requests"]["list"] - before < count


@on_dir
def test_it_waits_for_its_directory_and_leaves_no_claim(new_mount, store):
    bare = Unmounted(new_mount())
    words = bare.words(*inbox("", UPPER, "--timeout", 1))
    job = start(words, stderr=subprocess.PIPE)
    try:
        assert b"does not exist yet" in job.stderr.readline()
        store.put("in/a", b"a")
        wait_until(lambda: store.get("archive/a"))
        [daemon] = bare.daemons()
    finally:
        job.terminate()
    assert job.wait(60) == -signal.SIGTERM and not os.path.exists(f"/proc/{daemon}")


@on_dir
def test_it_goes_on_until_it_is_stopped(mount, store, tmp_path):
    write(mount.path, {"in/a": b"a"})
    script = f'grep -q a "$1" || sh -c \'{gated(tmp_path / "gate")}\' sh "$1"; {UPPER}'
    job = start(inbox(mount.path, script, "--failed", mount.path / "failed"))
    wait_until(lambda: store.get("archive/a"))
    store.put("in/b", b"b")
    wait_until((tmp_path / "gate").exists)
    second = stagefs(*inbox(mount.path, UPPER, "--once"))
    job.terminate()
    assert (job.wait(60), second.returncode) == (-signal.SIGTERM, 0)
    (tmp_path / "gate").unlink()
    assert read(mount.path) == {"archive/a": b"a", "out/a": b"A", "in/b": b"b"}


@on_dir
@pytest.mark.parametrize("mounted", [True, False])
def test_killed_at_any_point_it_takes_each_file_once(new_mount, store, mounted):
    mount, dice = new_mount(), random.Random(1)
    files = {f"{n:02}": f"{n:02}\n".encode() for n in range(12)}
    for name, data in files.items():
        store.put(f"in/{name}", data)
    bare = Unmounted(mount)
    words = inbox(mount.start().path if mounted else "", 'cat "$1" >>all', "--once")
    words = words if mounted else bare.words(*words)
    for _ in range(8):
        job = start(words)
        time.sleep(dice.uniform(0.02, 0.2))
        job.kill()
        job.wait()
        if dice.random() < 0.5:
            (mount.kill(), mount.start()) if mounted else bare.kill()
    done = stagefs(*words)
    assert done.returncode == 0, done.stderr
    found = published(store)
    assert sorted(found.pop("out/all").splitlines(True)) == list(files.values())
    assert found == {f"archive/{name}": data for name, data in files.items()}


@pytest.mark.stores("s3")
def test_an_empty_prefix_is_an_empty_inbox(mount):
    done = stagefs(*inbox(mount.path, UPPER, "--once"))
    assert done.returncode == 0 and "does not exist yet" in done.stderr
