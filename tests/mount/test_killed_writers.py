"""What a writer has replaced outlasts its death by a signal."""

import json
import os
import random
import shutil
import stat
import subprocess
import time

import pytest

from killed import bring_back, commands, kill_writer, python, run_printed
from mounts import MIB, errno_of, hidden, published, read, stagefs, wait_until, write
from test_clocks import DAY, session  # noqa: F401 (a fixture)

CORE = "resource.setrlimit(resource.RLIMIT_CORE, (4096, 4096))"
THREAD = "threading.Thread(target=lambda: {}).start()"
FATAL = {
    "kill": "rewrite(); die()",
    "term": "rewrite(); die(signal.SIGTERM)",
    "int": "rewrite(); die(signal.SIGINT)",
    "pipe": "rewrite(); die(signal.SIGPIPE)",
    "core": f"{CORE}; rewrite(); ctypes.string_at(0)",
    "thread": THREAD.format("(rewrite(), die())") + "; signal.pause()",
    "emptied": "os.open(name, os.O_WRONLY | os.O_TRUNC); die()",
    "cut": "os.ftruncate(os.open(name, os.O_WRONLY), 2); die()",
    "cut-by-name": "os.open(name, os.O_WRONLY); os.truncate(name, 0); die()",
    "in-place": "os.pwrite(os.open(name, os.O_WRONLY), b'half', 2); die()",
    "mapped": "m = mmap.mmap(os.open(name, os.O_RDWR), 0); m[:4] = b'half'; m.flush(); die()",
    "only-mapped": "map_and_close(); die()",
    "duplicate": "fd = rewrite(); os.close(os.dup(fd)); os.write(fd, b'more'); die()",
}
FATAL_IN_SHELL = {
    "child": 'sh -c "echo half; kill -KILL \\$\\$" >"$0"; true',
    "silent-child": '{ echo header; sh -c "kill -KILL \\$\\$"; } >"$0"; true',
    "reported-child": 'sh -c "/bin/echo half; kill -TERM \\$\\$" >"$0" 2>&1; true',
    "parent": 'exec >"$0"; sh -c "kill -KILL $$; echo half"; true',
}
HARMLESS = {
    "exit": "rewrite(); os._exit(137)",
    "exit-with-threads": "rewrite(); " + THREAD.format("os._exit(0)") + "; signal.pause()",
    "exec": "rewrite(); os.execvp('true', ['true'])",
    "pipeline": "subprocess.run('yes | head -1', shell=True, stdout=(fd := rewrite()), stderr=fd)",
    "closed": "os.close(rewrite()); die()",
    "fsynced": "os.fsync(rewrite())",
    "mapped-exit": "map_and_close()",
    "appender": "os.write(os.open(name, os.O_WRONLY | os.O_APPEND), b'more'); die()",
    "reader": "os.read(os.open(name, os.O_RDWR), 9); die()",
    "empty": "rewrite(); die()",
    "new": "fd = rewrite(); os.fsync(fd); os.pwrite(fd, b'again', 0); die()",
}


def good(*names):
    return {name: b"the good " + os.fsencode(name) for name in names}


def days_kept(store):
    ends = [int(key.rpartition("-until-")[2]) for key in hidden(store, "attic")]
    return [round((end - time.time()) / DAY) for end in ends]


def quiet_events(mount):
    lines = stagefs("log", mount.path, "--op", "kept", "--json").stdout.splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.stores("dir")
def test_every_way_to_die_keeps_the_content(mount, store, tmp_path):
    scripts = {f"{sh}-{n}": (sh, s) for sh in ("sh", "bash") for n, s in FATAL_IN_SHELL.items()}
    files = good(*FATAL, *scripts)
    write(mount.path, files)
    mount.sync()
    for name, code in FATAL.items():
        assert subprocess.run(python(code, mount.path / name), cwd=tmp_path).returncode < 0
    for name, (shell, script) in scripts.items():
        subprocess.run([shell, "-c", script, mount.path / name], capture_output=True)
    mount.sync()
    assert sorted(notice["path"][1:] for notice in mount.status()["notices"]) == sorted(files)
    left = read(mount.path)
    assert not left.items() & files.items()
    assert days_kept(store) == [30] * len(files)
    assert stagefs("status", mount.path, "--check").returncode == 1
    bring_back(*commands(mount).values())
    assert read(mount.path) == published(store) == files
    assert commands(mount) == {}
    assert {store.get(key) for key in hidden(store, "attic")} == set(left.values()) - {b""}


@pytest.mark.stores("dir")
def test_two_kills_with_fsync_lead_to_the_content_from_before_both(mount):
    write(mount.path, good("doc"))
    for data in (b"one", b"two"):
        subprocess.run(python(f"os.fsync(rewrite({data})); die()", mount.path / "doc"))
    bring_back(commands(mount)["doc"])
    assert read(mount.path) == good("doc")


@pytest.mark.stores("dir")
def test_a_restore_makes_no_parent_more_readable_than_it_was(mount):
    names = ["public/doc", "renamed/sub/doc", "deleted/doc"]
    write(mount.path, good(*names))
    for name, mode in {"public": 0o755, "renamed": 0o700, "deleted": 0o700}.items():
        os.chmod(mount.path / name, mode)
    mount.sync()
    before = mount.status()["commit"]
    for name in names:
        kill_writer(mount.path / name)
    os.rename(mount.path / "renamed", mount.path / "moved")
    for name in ("public", "deleted"):
        shutil.rmtree(mount.path / name)
    at = f"stagefs restore {mount.path}/deleted/doc --at {before}"
    bring_back(*(f"umask 022; {text}" for text in [at, *map(commands(mount).get, names[:2])]))
    modes = [(mount.path / name.split("/")[0]).stat().st_mode & 0o777 for name in names]
    assert modes == [0o755, 0o700, 0o700] and read(mount.path).items() > good(*names).items()


@pytest.mark.stores("dir")
def test_other_endings_keep_nothing(new_mount, store):
    mount = new_mount(faulty=True).start()
    write(mount.path, good(*HARMLESS.keys() - {"new"}) | {"empty": b""})
    mount.sync()
    mount.inject("none", key="attic")
    for name, code in HARMLESS.items():
        if name != "fsynced":
            subprocess.run(python(code, mount.path / name))
    mount.sync()
    assert mount.calls() == []
    subprocess.run(python(HARMLESS["fsynced"], mount.path / "fsynced"))
    mount.sync()
    assert mount.status()["notices"] == quiet_events(mount) == hidden(store, "attic") == []


def test_content_that_no_commit_has_comes_back_from_the_store_alone(faulty, store):
    mount, large = faulty, random.randbytes(300_000)
    store.put("found", b"never read")
    files = good("published", "renamed", "deleted", "twice", "linked") | {"found": b"never read"}
    mount.stop()
    write(mount.start().path, {name: data for name, data in files.items() if name != "found"})
    os.link(mount.path / "linked", mount.path / "link")
    os.chmod(mount.path / "deleted", 0o640)
    mount.sync()
    before = mount.status()["commit"]
    mount.inject("fail")
    write(mount.path, {"fresh": b"a moment ago", "large": large})
    files |= {"fresh": b"a moment ago", "large": large}
    for name in [*files, "twice", "twice"]:
        kill_writer(mount.path / name)
    os.rename(mount.path / "renamed", mount.path / "moved")
    os.unlink(mount.path / "deleted")
    printed = commands(mount)
    mount.kill()
    mount.heal()
    mount.start().sync()
    assert published(store)["published"] == b"half"
    assert stagefs("restore", mount.path / "twice", "--at", "now").returncode == 0
    write(mount.path, {"published": b"newer"})
    for options in (["--history", "0"], ["--checkpoint"]):
        assert stagefs("gc", mount.path, *options).returncode == 0
    assert commands(mount.cold()) == printed
    assert stagefs("verify", mount.path, "--deep").returncode == 0
    bring_back(*printed.values())
    assert published(store) == files | {"link": files["linked"], "moved": b"half"}
    assert read(mount.path) == published(store)
    assert stat.S_IMODE(os.stat(mount.path / "deleted").st_mode) == 0o640
    assert stagefs("diff", mount.path, before, "now").returncode == 0
    newer = [event["seq"] for event in quiet_events(mount) if event["path"] == "/published"]
    bring_back(f"stagefs restore {mount.path} --event {newer[0]}")
    assert store.get("published") == b"newer"


@pytest.mark.stores("dir", "s3")
def test_content_outlasts_commits_while_its_writer_lives(new_mount, store):
    mount = new_mount("keep=90d", "cache_size=4M", "timeout=5", faulty=True).start()
    files = good("published") | {"local": random.randbytes(MIB + 17)}
    write(mount.path, good("published"))
    mount.sync()
    mount.inject("fail")
    write(mount.path, {"local": files["local"]})
    code = "fd = rewrite(); os.fsync(fd); print(); input(); die()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {"PYTHONUNBUFFERED": "1"}}
    writers = [subprocess.Popen(python(code, mount.path / name), **pipes) for name in files]
    for writer in writers:
        writer.stdout.readline()
    mount.heal()
    mount.sync()
    assert published(store) == dict.fromkeys(files, b"half")
    write(mount.path, {"needs room": bytes(MIB)})
    os.unlink(mount.path / "needs room")
    wait_until(lambda: len(hidden(store, "attic")) >= 2, 10)
    for writer in writers:
        writer.communicate(b"\n")
        assert writer.returncode < 0
    mount.sync()
    assert set(days_kept(store)) == {90}
    bring_back(*commands(mount.cold()).values())
    assert read(mount.path) == files


@pytest.mark.stores("dir", "s3")
def test_a_store_that_refuses_keeps_the_good_content_under_its_name(held, store):
    mount, files = held, good("published", "parked")
    write(mount.path, good("published"))
    mount.sync()
    mount.inject("full", "put", ".stagefs/stage/")
    write(mount.path, good("parked"))
    for name in files:
        kill_writer(mount.path / name)
    os.unlink(mount.path / "parked")
    assert stagefs("sync", mount.path).returncode == 1
    assert published(store) == good("published")
    assert any("killed writer" in item["cause"] for item in mount.status()["parked"])
    os.unlink(mount.path / "published")
    stagefs("sync", mount.path)
    mount.inject("refuse", key="attic/")
    assert stagefs("sync", mount.path).returncode == 1
    mount.heal()
    mount.sync()
    bring_back(*commands(mount.cold()).values())
    assert read(mount.path) == files


@pytest.mark.stores("dir")
def test_the_printed_command_is_harmless_and_outlasts_other_notices(mount, tmp_path):
    names = ["-a 'b' $(touch x) \\ é", "d/new\nline", "\x1b[2J/e", os.fsdecode(b"\xff")]
    files = good(*names, *map(str, range(100)))
    write(mount.path, files)
    for name in files:
        kill_writer(mount.path / name)
    text = stagefs("status", mount.path).stdout
    printed = [line.strip() for line in text.split("\n") if "stagefs restore" in line]
    assert printed == list(commands(mount).values()) and len(printed) == len(files)
    assert "\x1b" not in text
    for command in printed[: len(names)]:
        assert run_printed(command, cwd=tmp_path).returncode == 0
    assert read(mount.path).items() >= good(*names).items() and not (tmp_path / "x").exists()
    number = printed[-1].split()[-1]
    for words, status in [([number], 1), (["x"], 2), ([number, "--at", "now"], 2)]:
        assert stagefs("restore", mount.path / "0", "--event", *words).returncode == status


@pytest.mark.stores("dir", "s3")
def test_copies_come_and_go_without_ending_the_promise(mount, store):
    write(mount.path, good("doc"))
    batch = '{"op":"copy","path":"doc","to":"twin"}'
    assert stagefs("apply", mount.path, input=batch).returncode == 0
    kill_writer(mount.path / "doc")
    mount.sync()
    os.chmod(mount.cold().path / "twin", 0o600)
    mount.sync()
    os.unlink(mount.path / "twin")
    mount.sync()
    bring_back(commands(mount)["doc"] + f" --to {mount.path}/copy")
    assert (mount.path / "copy").read_bytes() == good("doc")["doc"]
    os.unlink(mount.path / "copy")
    mount.sync()
    bring_back(commands(mount)["doc"])
    assert published(store) == good("doc")


@pytest.mark.stores("dir")
def test_a_clone_keeps_content_only_if_it_is_committed(mount, store):
    write(mount.path, good("d/doc"))
    mount.sync()
    script = "sh -c 'exec >doc; echo half; kill -KILL $$'; exit $0"
    assert stagefs("run", mount.path / "d", "--", "sh", "-c", script, 1).returncode == 1
    mount.sync()
    assert mount.status()["notices"] == hidden(store, "attic") == []
    assert stagefs("run", mount.path / "d", "--", "sh", "-c", script, 0).returncode == 0
    assert published(store) == {"d/doc": b"half\n"}
    bring_back(commands(mount.cold())["d/doc"])
    assert published(store) == good("d/doc")


@pytest.mark.stores("dir")
def test_without_evidence_the_content_is_kept_and_there_is_no_notice(root, new_mount, tmp_path):
    mount = new_mount()
    wrapper = tmp_path / "in-namespace"
    # LeakSanitizer finds idle threads through /proc, which is another namespace's here.
    start = "env ASAN_OPTIONS=detect_leaks=0 unshare -pf --kill-child"
    wrapper.write_text(f'#!/bin/sh\nexec {start} {mount.program} "$@"\n')
    wrapper.chmod(0o755)
    mount.program = wrapper
    write(mount.start().path, good("doc", "grows"))
    kill_writer(mount.path / "doc")
    write(mount.path, {"doc": b"1", "grows": bytes(99)})
    mount.sync()
    (event,) = quiet_events(mount)
    assert mount.status()["notices"] == []
    bring_back(f"stagefs restore {mount.path}/doc --event {event['seq']}")
    assert (mount.path / "doc").read_bytes() == good("doc")["doc"]


@pytest.mark.stores("dir")
def test_a_killed_helper_or_daemon_keeps_the_content_without_a_notice(mount):
    write(mount.path, good("doc", "fsynced"))
    script = 'exec >"$0"; sh -c "kill -KILL \\$\\$"; echo whole'
    subprocess.run(["sh", "-c", script, mount.path / "doc"], capture_output=True)
    fd = os.open(mount.path / "fsynced", os.O_WRONLY | os.O_TRUNC)
    os.fsync(fd)
    mount.sync()
    mount.kill()
    errno_of(os.close, fd)
    mount.start().sync()
    assert mount.cold().status()["notices"] == []
    bring_back(*(f"stagefs restore {mount.path} --event {e['seq']}" for e in quiet_events(mount)))
    assert read(mount.path) == good("doc", "fsynced")


@pytest.mark.stores("dir")
def test_content_that_an_outside_writer_has_taken_is_reported_as_lost(new_mount, store):
    store.put("doc", b"never read")
    mount = new_mount(faulty=True).start()
    os.listdir(mount.path)
    mount.sync()
    mount.inject("fail")
    kill_writer(mount.path / "doc")
    store.put("doc", b"theirs")
    mount.heal()
    assert stagefs("sync", mount.path).returncode == 3
    mount.sync()
    assert sorted(published(store).values()) == [b"half", b"theirs"]
    assert mount.notices("lost") and commands(mount) == {}


@pytest.mark.stores("dir")
def test_the_content_expires_after_thirty_days(session, store):  # noqa: F811
    mount = session("-31d", b"expires")
    kill_writer(mount.path / "doc")
    expired = commands(mount)["doc"]
    session("-29d", b"stays")
    kill_writer(mount.path / "doc")
    session(None)
    assert stagefs("gc", mount.path).returncode == 0
    assert days_kept(store) == [1]
    assert "no longer kept" in run_printed(expired).stderr
    bring_back(commands(mount)["doc"])
    assert store.get("doc") == b"stays"


@pytest.mark.stores("dir")
def test_a_second_kill_begins_the_thirty_days_anew(session, store):  # noqa: F811
    mount = session("-29d", b"good")
    kill_writer(mount.path / "doc")
    session(None)
    kill_writer(mount.path / "doc", b"again")
    mount.sync()
    assert dict(zip(map(store.get, hidden(store, "attic")), days_kept(store)))[b"good"] == 30
