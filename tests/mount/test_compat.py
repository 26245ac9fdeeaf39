"""What earlier releases have stored opens whole, from the state directory and from the store."""

import errno
import json
import sqlite3
from contextlib import closing

import pytest

from compat import FIXTURES, describe, unpack
from mounts import errno_of, published, read, stagefs, write
from test_history import bare, objects, output

each_case = pytest.mark.parametrize("case", ["clean", "backlog", "killed"])
each_source = pytest.mark.parametrize("source", ["state", "store"])


def contents(tree):
    return {path: facts.get("sha256") for path, facts in tree.items()}


def assert_history(mount, expected, source):
    """The store alone lacks the events of a backlog, and either may have new ones."""
    known = [json.loads(line) for line in expected["events"]]
    shown = objects("log", mount.path)[: len(known)]
    if expected[source] != expected["state"]:
        known = known[: len(shown)]
    assert shown and len(shown) == len(known)
    for event, original in zip(shown, known):
        assert original.items() <= event.items()


def assert_opens_whole(new_mount, store, tmp_path, case, kind, source):
    stem = FIXTURES / "format-1" / f"{case}-{kind}"
    state, expected = unpack(stem, store, tmp_path / "fixture")
    mount = new_mount()
    if source == "state":
        state.rename(mount.state)
    mount.start(*["takeover"] * (source == "store" and case != "clean"))
    assert describe(mount.path) == expected[source]
    mount.sync()
    assert_history(mount, expected, source)
    for moment, tree in expected.get("past", {}).items():
        assert describe(new_mount(f"at={moment}").start().path) == tree

    if source == "state" and (transaction := expected.get("transaction")):
        output("tx", "commit", mount.path, transaction["id"])
        assert contents(describe(mount.path / transaction["path"])) == contents(transaction["tree"])
    write(mount.path, {"drop/later": b"written by this build"})
    tree = describe(mount.path)
    assert mount.status()["notices"] == []
    assert describe(mount.cold().path) == tree
    output("verify", *bare(store), "--deep", env=store.env)


@pytest.mark.only("dir")
@each_case
@each_source
def test_format_1_in_a_directory(new_mount, store, tmp_path, case, source):
    assert_opens_whole(new_mount, store, tmp_path, case, "dir", source)


@pytest.mark.only("s3")
@each_case
@each_source
def test_format_1_in_a_bucket(new_mount, store, tmp_path, case, source):
    assert_opens_whole(new_mount, store, tmp_path, case, "s3", source)


def schema_of(state):
    with closing(sqlite3.connect(f"file:{state}/journal.db?mode=ro", uri=True)) as journal:
        query = "SELECT type, name, sql, user_version FROM sqlite_schema, pragma_user_version"
        return set(journal.execute(query))


@pytest.mark.only("dir")
@each_case
def test_only_a_mount_migrates_the_journal(new_mount, store, tmp_path, case):
    state, expected = unpack(FIXTURES / "format-1" / f"{case}-dir", store, tmp_path / "fixture")
    before = read(state)
    assert objects("log", state)[0].items() >= json.loads(expected["events"][0]).items()
    output("verify", state)
    assert read(state) == before

    migrated, new = new_mount(), new_mount("ro")
    state.rename(migrated.state)
    migrated.start().sync()
    assert schema_of(migrated.state) == schema_of(new.start().state)


OLD = {"first": b"old", "second": b"old", "flushed": b"f" * 100_000}
NEW = {"first": b"1" * 100_000, "second": b"2" * 100_000, "last": b"3"}


def unflushed_state(mount, tmp_path, torn):
    stem = FIXTURES / "format-1" / "unflushed-dir"
    state, spooled = unpack(stem, mount.store, tmp_path / "fixture")
    if torn:
        (state / "spool" / spooled[torn]).write_bytes(bytes(100_000))
    return state.rename(mount.state)


@pytest.mark.only("dir")
@pytest.mark.parametrize("torn, arrived", [("first", []), ("second", ["first"]), (None, NEW)])
def test_format_1_after_a_power_cut_opens_as_a_prefix(new_mount, store, tmp_path, torn, arrived):
    mount = new_mount()
    log = (unflushed_state(mount, tmp_path, torn) / "journal.db-wal").read_bytes()
    expected = {**OLD, **{name: NEW[name] for name in arrived}}
    assert read(mount.start().path) == expected
    mount.sync()
    assert published(store) == expected and mount.notices("damage") == []
    kept = mount.state / "set-aside" / "journal-format-1" / "journal.db-wal"
    assert kept.read_bytes() == log if torn else not kept.exists()


@pytest.mark.only("dir")
def test_a_torn_seal_that_sqlite3_has_made_final_is_not_served(new_mount, store, tmp_path):
    mount = new_mount()
    state = unflushed_state(mount, tmp_path, "first")
    with closing(sqlite3.connect(state / "journal.db")) as shell:
        shell.execute("SELECT count(*) FROM events").fetchall()
    assert errno_of((mount.start().path / "first").read_bytes) == errno.EIO
    assert [notice["path"] for notice in mount.notices("damage")] == ["/first"]
    assert stagefs("sync", mount.path, "--timeout", 20).returncode not in (0, 75)
    assert published(store) == {**OLD, **NEW, "first": b"old"}
    write(mount.path, {"first": b"again"})
    mount.sync()
