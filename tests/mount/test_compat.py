"""What earlier releases have stored opens whole, from the state directory and from the store."""

import json
import sqlite3
from contextlib import closing

import pytest

from compat import FIXTURES, describe, unpack
from mounts import read, write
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


@pytest.mark.stores("dir")
@each_case
@each_source
def test_format_1_in_a_directory(new_mount, store, tmp_path, case, source):
    assert_opens_whole(new_mount, store, tmp_path, case, "dir", source)


@pytest.mark.stores("s3")
@each_case
@each_source
def test_format_1_in_a_bucket(new_mount, store, tmp_path, case, source):
    assert_opens_whole(new_mount, store, tmp_path, case, "s3", source)


def schema_of(state):
    with closing(sqlite3.connect(f"file:{state}/journal.db?mode=ro", uri=True)) as journal:
        query = "SELECT type, name, sql, user_version FROM sqlite_schema, pragma_user_version"
        return set(journal.execute(query))


@pytest.mark.stores("dir")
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
