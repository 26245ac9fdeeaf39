"""A log that has lost its end is still a whole chain, so verify and writers go by other traces."""

import shutil

import pytest

from mounts import hidden, read, stagefs, wait_until, write
from test_history import bare, on_dir, output


def number_of(key):
    return int(key.split("/")[2].removeprefix("gathered-")[:12])


def drop(store, folder, first, directories=True):
    for key in hidden(store, folder):
        if number_of(key) >= first:
            store.delete(key)
            if folder == "log" and directories and not store.has_objects:
                shutil.rmtree((store.root / key).parent)


def two_commits(mount):
    """Returns the number of the second."""
    for name in ("first", "second"):
        (mount.path / name).symlink_to("leaves no file on the store")
        mount.sync()
    return mount.status()["commit"]


def complaint(store):
    done = stagefs("verify", *bare(store), env=store.env)
    assert done.returncode == 3, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("everything", [False, True])
def test_notes_tell_of_lost_records(mount, store, everything):
    second = two_commits(mount)
    mount.stop()
    drop(store, "log", 1 if everything else second)
    assert hidden(store, "done")[-1] in complaint(store)


@on_dir
@pytest.mark.parametrize("words", [["--checkpoint"], ["--history", 0]])
def test_a_checkpoint_tells_of_lost_records(mount, store, words):
    second = two_commits(mount)
    output("gc", mount.path, *words)
    mount.stop()
    drop(store, "log", second)
    drop(store, "done", second)
    assert hidden(store, "checkpoint")[0] in complaint(store)


@on_dir
def test_the_note_of_gathering_tells_of_a_lost_record(faulty, store):
    write(faulty.path, {"a": b"1", "b": b"2"})
    faulty.sync()
    faulty.inject("die", "put", "gathered-")
    for old, new in ("at", "ba", "tb"):
        (faulty.path / old).rename(faulty.path / new)
    faulty.daemon.wait(60)
    (note,) = [key for key in hidden(store, "stage") if "gathered-" in key]
    drop(store, "log", number_of(note))
    assert note in complaint(store)


@on_dir
def test_an_empty_directory_tells_of_a_lost_record(mount, store):
    second = two_commits(mount)
    mount.kill()
    drop(store, "log", second, directories=False)
    drop(store, "done", second)
    assert f"{second:012}/record.jsonl" in complaint(store)


@on_dir
def test_a_mount_knows_of_a_lost_record_that_is_not_done(faulty, store):
    faulty.inject("stall", "put", "done/")
    faulty.path.joinpath("link").symlink_to("f")
    wait_until(faulty.calls)
    assert stagefs("sync", faulty.path, "--timeout", 1).returncode == 75
    output("verify", faulty.path)
    output("verify", *bare(store))
    newest = hidden(store, "log")[-1]
    drop(store, "log", number_of(newest))
    assert newest in output("verify", faulty.path, status=3)


def test_a_writer_does_not_write_over_the_traces_of_lost_records(mount, store):
    second = two_commits(mount)
    mount.stop()
    mount.forget()
    drop(store, "log", second)
    notes = {key: store.get(key) for key in hidden(store, "done") if number_of(key) >= second}
    before = store.keys()
    assert mount.try_start("takeover") == 3 and max(notes) in mount.said()
    assert store.keys() == before
    drop(store, "done", second)
    assert [path.name for path in mount.start("takeover").path.iterdir()] == ["first"]
    write(mount.path, {"third": b"3"})
    assert read(mount.cold().path) == {"third": b"3"}
    output("verify", mount.path)
    store.put(min(notes), notes[min(notes)])
    assert min(notes) in complaint(store)
