"""Real programs write through the mount, while others read the store directly."""

import contextlib
import itertools
import json
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import servers
from mounts import clean_environment, published, stagefs, wait_until, write

pytestmark = pytest.mark.stores("dir")
PARTITIONS = 8


@contextlib.contextmanager
def stalled_at(mount, key):
    """Publishes what is held back, but the first rename of that name waits for the block's end."""
    mount.inject("stall", "rename", key, nth=1)
    with ThreadPoolExecutor() as pool:
        syncing = pool.submit(mount.sync)
        try:
            wait_until(lambda: mount.calls() or syncing.done())
            assert not syncing.done()
            yield
        finally:
            mount.heal()
        syncing.result()


@contextlib.contextmanager
def delta_client(role, table):
    command = [servers.python_with("deltalake"), Path(__file__).with_name("delta_client.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, role, table], text=True, **pipes) as process:

        def ask(line=""):
            print(line, file=process.stdin, flush=True)
            answer = process.stdout.readline().split()
            assert answer, f"the client that is to {role} has failed"
            return answer

        yield ask


def test_a_delta_table_can_always_be_read_from_the_store(faulty, store):
    firsts, sums, seen = itertools.count(0, PARTITIONS), [], []

    def add(mode):
        first = next(firsts)
        writer(f"{mode} {first}")
        sums.append(sum(range(first, first + PARTITIONS), sums[-1] if mode == "append" else 0))

    def look():
        seen.append(tuple(map(int, reader())))
        return seen[-1][0]

    def data_files(root):
        return len(list(root.glob("sales/part=*/*.parquet")))

    def keep_writing():
        for mode in ["append"] * 4 + ["overwrite", "append"]:
            add(mode)
            faulty.sync()

    with (
        delta_client("write", faulty.path / "sales") as writer,
        delta_client("read", store.root / "sales") as reader,
    ):
        add("overwrite")
        faulty.sync()
        with ThreadPoolExecutor() as pool:
            writing = pool.submit(keep_writing)
            while not writing.done():
                look()
            writing.result()

        faulty.hold()
        before = look()
        add("append")
        writer("checkpoint")
        add("append")
        with stalled_at(faulty, "part=3/"):
            wait_until(lambda: data_files(store.root) == data_files(faulty.path) - 1)
            assert look() == before
        add("append")
        add("overwrite")
        writer("vacuum")
        sums += sums[-1:] * 2  # it logs its start and its end
        with stalled_at(faulty, f"{before + 3:020}.json"):
            assert look() == before + 2
        assert look() == len(sums) - 1 and data_files(store.root) == PARTITIONS
    assert json.loads(store.get("sales/_delta_log/_last_checkpoint"))["version"] == before + 1
    assert seen == sorted(seen) and all(sums[version] == total for version, total in seen)


def restic(repository, *words):
    env = {**clean_environment(), "RESTIC_PASSWORD": "open sesame"}
    command = [servers.installed("restic") or servers.unavailable("restic is missing")]
    command += ["--no-cache", "--quiet", "--repo", repository, *words]
    done = subprocess.run(command, capture_output=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_restic_repository_on_the_store_is_always_sound(faulty, store, tmp_path):
    ours, theirs, data = faulty.path / "repository", store.root / "repository", tmp_path / "data"

    def back_up():
        write(data, {"changing": random.randbytes(100_000)})
        restic(ours, "backup", data)

    def snapshots_after_check():
        restic(theirs, "--no-lock", "check", "--read-data")
        return len(os.listdir(theirs / "snapshots"))

    write(data, {"lasting": random.randbytes(100_000)})
    restic(ours, "init")
    back_up()
    faulty.hold()
    (first_index,) = os.listdir(theirs / "index")
    back_up()
    with stalled_at(faulty, "repository/data/"):
        assert snapshots_after_check() == 1
    restic(ours, "forget", "--keep-last", "1", "--prune", "--max-unused", "0")
    with stalled_at(faulty, first_index):
        assert snapshots_after_check() == 1
    restored = restic(theirs, "--no-lock", "dump", "latest", data / "changing")
    assert restored == (data / "changing").read_bytes()


def test_a_users_markers_follow_their_files_in_the_order_of_their_making(new_mount, store):
    mount = new_mount("marker=log/*.ok", "marker=SEALED", faulty=True).start().hold()
    names = ["t/data/1", "t/log/b.ok", "t/log/a.ok", "t/SEALED"]
    write(mount.path, {**dict.fromkeys(names, b"1"), "other/SEALED": b"2"})
    with stalled_at(mount, "b.ok"):
        wait_until(lambda: store.get("other/SEALED"))
        assert sorted(published(store)) == ["other/SEALED", "t/data/1"]
    assert len(published(store)) == 5


def test_a_bad_glob_is_refused(store, tmp_path):
    refused = stagefs("mount", store.url, tmp_path, "-o", "marker=log/[0-9.json")
    assert refused.returncode == 2
    assert "marker=log/[0-9.json is not valid: a [ has no ]" in refused.stderr


@pytest.mark.only("dir")
def test_a_removed_flag_goes_before_a_directory_leaves_its_scope(held, store):
    write(held.path, {"job/part/f": b"1", "job/_SUCCESS": b""})
    held.sync()
    (held.path / "job/_SUCCESS").unlink()
    (held.path / "job/part").rename(held.path / "part")
    with stalled_at(held, "job/_SUCCESS"):
        assert published(store) == {"job/part/f": b"1", "job/_SUCCESS": b""}
    assert published(store) == {"part/f": b"1"}
