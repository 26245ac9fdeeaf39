"""Under on_kill=revert, a writer that dies by a signal leaves the old file in place."""

import os
import random
import re
import subprocess

import pytest

from killed import bring_back, commands, kill_writer, python
from mounts import MIB, hidden, published, read, stagefs, write
from test_killed_writers import FATAL, good

pytestmark = pytest.mark.stores("dir")

DIES = 'sh -c "echo half; kill -KILL \\$\\$"'
HELPER_DIES = 'sh -c "kill -KILL \\$\\$"'
NEW = "os.O_WRONLY | os.O_CREAT"
FORK = "pid = os.fork(); pid or {}; os.waitpid(pid, 0)"
OTHER = FORK.format("({}, os._exit(0))")
REVERTED = {
    **{name: FATAL[name] for name in FATAL.keys() - {"cut-by-name", "mapped", "core"}},
    "mapped": "m = mmap.mmap(os.open(name, os.O_RDWR), 0); m[:4] = b'half'; die()",
    "appender": "os.write(os.open(name, os.O_WRONLY | os.O_APPEND), b'more'); die()",
    "two-handles": "rewrite(); os.close(rewrite(b'again')); die()",
    "utime": "os.utime(rewrite(), (5, 5)); die()",
}
REVERTED_IN_SHELL = {
    "child": f'{DIES} >"$0"; true',
    "reported": f'{DIES} >"$0" 2>&1; true',
    "silent": f'{HELPER_DIES} >"$0"; true',
    "opener": 'exec >"$0"; /bin/echo half; kill -KILL $$',
    "script": """timeout 60 sh -c '(/bin/echo half; true); kill -KILL $$' >"$0"; true""",
}
# Each leaves "half".
FINISHED = {
    "exit": "rewrite(); os._exit(137)",
    "threads": "rewrite(); threading.Thread(target=lambda: os._exit(0)).start(); signal.pause()",
    "exec": "rewrite(); os.execvp('true', ['true'])",
    "closed": "os.close(rewrite()); die()",
    "helper": "rewrite(); " + FORK.format("die()"),
    "worker": "fd = rewrite(b'ha'); " + FORK.format("(os.write(fd, b'lf'), die())"),
    "neighbour": "rewrite(b'x'); " + OTHER.format("os.close(rewrite())") + "; die()",
    "reader": "rewrite(); " + FORK.format("(os.read(os.open(name, os.O_RDWR), 9), die())"),
    "fsynced": "fd = rewrite(); os.fsync(fd); os.write(fd, b'more'); die()",
    "synchronous": f"os.unlink(name); os.write(os.open(name, {NEW} | os.O_SYNC), b'half'); die()",
    "synchronous-call": "os.unlink(name); "
    f"os.pwritev(os.open(name, {NEW}), [b'half'], 0, os.RWF_DSYNC); die()",
    "renamed": "fd = rewrite(); os.rename(name, name + '~'); os.rename(name + '~', name); "
    "os.write(fd, b'more'); die()",
}


@pytest.fixture
def mount(new_mount):
    return new_mount("on_kill=revert").start()


def set_aside(notice):
    return re.search(r"at their offsets in ([^;]+)", notice["detail"])[1]


def test_every_way_to_die_leaves_the_old_file(mount, store):
    ways = {name: python(code, mount.path / name) for name, code in REVERTED.items()}
    for shell in ("sh", "bash"):
        for name, script in REVERTED_IN_SHELL.items():
            ways[f"{shell}-{name}"] = [shell, "-c", script, mount.path / f"{shell}-{name}"]
    files = good(*ways)
    write(mount.path, files)
    mount.sync()
    for name, words in ways.items():
        path, before = mount.path / name, os.stat(mount.path / name)
        with open(path, "rb", 0) as reader:
            assert reader.read() == files[name]
            subprocess.run(words, capture_output=True)
            assert path.read_bytes() == os.pread(reader.fileno(), 99, 0) == files[name], name
        assert (path.stat().st_size, path.stat().st_mtime) == (before.st_size, before.st_mtime)
    mount.sync()
    notices = {notice["path"][1:]: notice for notice in mount.status()["notices"]}
    assert notices.keys() == files.keys() and published(store) == files
    with open(set_aside(notices["kill"]), "rb") as bytes_set_aside:
        assert bytes_set_aside.read() == b"half"
    assert commands(mount) == {} and hidden(store, "attic") == []


def test_what_a_healthy_writer_has_finished_stays(mount, store):
    files = good(*FINISHED)
    write(mount.path, files | {"log": b"0\n", "shared": b"0\n"})
    for name, code in FINISHED.items():
        subprocess.run(python(code, mount.path / name))
    subprocess.run(["sh", "-c", f'{{ /bin/echo 1; {DIES}; }} >>"$0"', mount.path / "log"])
    with open(mount.path / "shared", "ab", 0) as appender:
        kill_writer(mount.path / "shared")
        appender.write(b" and more")
    mount.sync()
    others = {"log": b"0\n1\nhalf\n", "shared": b"half and more"}
    assert read(mount.path) == published(store) == dict.fromkeys(files, b"half") | others
    bring_back(*map(commands(mount).get, ("fsynced", "neighbour")))
    assert read(mount.path).items() > good("fsynced", "neighbour").items()


def test_a_killed_bystander_undoes_nothing(mount):
    write(mount.path, good("pool", "locked", "verdict"))
    subprocess.run(python("rewrite(b''); " + FORK.format("die()"), mount.path / "pool"))
    for script in (
        "exec 9>locked; /bin/echo whole >locked; kill -KILL $$",
        f"{{ {HELPER_DIES} || echo Interrupted, no result; }} >verdict",
    ):
        subprocess.run(["sh", "-c", script], cwd=mount.path, capture_output=True)
    results = {"pool": b"", "locked": b"whole\n", "verdict": b"Interrupted, no result\n"}
    assert read(mount.path) == results


def test_the_next_program_finds_nothing_of_the_killed_one(mount):
    script = f"""for i in $(seq 20); do
        echo old >old; {DIES} >old; echo new >>old; test "$(cat old)" = "old\nnew" || exit 1
        {DIES} >new; test ! -e new && test "$(ls)" = old || exit 2
    done"""
    assert subprocess.run(["sh", "-c", script], cwd=mount.path, capture_output=True).returncode == 0


def test_a_transaction_and_a_marker_go_on_with_the_old_file(mount, store):
    write(mount.path, good("out/a"))
    script = f"{DIES} >a; {DIES} >new; echo >_SUCCESS"
    done = stagefs("run", mount.path / "out", "--relative", "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    assert published(store) == good("out/a") | {"out/_SUCCESS": b"\n"}
    assert [notice["path"] for notice in mount.notices("set-aside")] == ["/out/a", "/out/new"]


def test_a_file_that_has_outgrown_the_cache_is_set_aside(new_mount, store):
    mount, data = new_mount("on_kill=revert", "cache_size=8M").start(), random.randbytes(20 * MIB)
    write(mount.path, good("large"))
    kill_writer(mount.path / "large", data)
    mount.sync()
    assert stagefs("gc", mount.path).returncode == 0
    (notice,) = mount.status()["notices"]
    first = store.get(re.search(r"from (\S+) on", notice["detail"])[1])
    assert first and data.startswith(first) and os.path.exists(set_aside(notice))
    assert published(store) == read(mount.cold().path) == good("large")
