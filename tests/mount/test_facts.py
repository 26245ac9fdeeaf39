"""Events steer nothing: the daemon acts the same whether or not it has the history."""

import os
import re
import sqlite3
from contextlib import closing

import pytest

from killed import commands, kill_writer
from mounts import ROOT, hidden, read, stagefs, wait_until, write
from test_history import objects, on_dir, output
from test_outcomes import refuse, rename, replace_target_of_stalled_promotion, started
from test_transactions import expect, expect_applied

FACTS = ["notices", "replaced", "batch_keys", "checkpoints", "snapshot_requests"]


def sql(mount, statement):
    with closing(sqlite3.connect(mount.state / "journal.db")) as journal, journal:
        return journal.execute(statement).fetchall()


def without_history(mount):
    mount.kill()
    recorded = "SELECT max(last_event) FROM records WHERE state = 3"
    assert sql(mount, f"DELETE FROM history WHERE seq <= ({recorded}) RETURNING seq")
    mount.start()


def from_records(mount):
    mount.stop()
    for key in hidden(mount.store, "checkpoint"):
        mount.store.delete(key)
    mount.forget()
    mount.start()


def from_checkpoint(mount):
    output("gc", mount.path, "--checkpoint")
    mount.cold()


def kill_and_await_notice(mount, name, data):
    count = len(mount.notices("set-aside"))
    kill_writer(mount.path / name, data)
    wait_until(lambda: len(mount.notices("set-aside")) > count)


def make_facts(mount):
    """Leaves a snapshot, a key, a conflict, and two killed writers, of which one is made good."""
    write(mount.path, {"a": b"1", "left": b"good", "redone": b"good too"})
    output("gc", mount.path, "--checkpoint")
    for verb, name in [("create", "gone"), ("create", "kept"), ("delete", "gone")]:
        output("snapshot", verb, mount.path, name)
    write(mount.path, {"both": b"1"})
    output("apply", mount.path, "--key", "k", input=rename("a", "b"))
    kill_and_await_notice(mount, "left", b"half")
    kill_and_await_notice(mount, "redone", b"half")
    write(mount.path, {"redone": b"anew"})
    mount.store.put("both", b"theirs")
    write(mount.path, {"both": b"ours"})
    stagefs("sync", mount.path)
    mount.sync()
    assert mount.notices("conflict")


@on_dir
@pytest.mark.parametrize("restart", [without_history, from_records, from_checkpoint])
def test_facts_outlast_their_events_and_the_state_directory(mount, store, restart):
    make_facts(mount)
    notices, snapshots = mount.status()["notices"], objects("snapshot", "list", mount.path)
    restart(mount)
    assert mount.status()["notices"] == notices and len(commands(mount)) == 2
    assert objects("snapshot", "list", mount.path) == snapshots and len(snapshots) == 1
    assert "exists" in stagefs("snapshot", "create", mount.path, "kept").stderr
    expect(0, "done", "apply", mount.path, "--key", "k", input=rename("a", "b"))
    expect(3, "conflict", "apply", mount.path, "--key", "k", input="", cause="another batch")
    for name in ("left", "redone"):
        kill_and_await_notice(mount, name, b"less")
    assert ["again" in n["detail"] for n in mount.notices("set-aside")[-2:]] == [True, False]
    earlier = hidden(store, "checkpoint")
    output("gc", mount.path, "--checkpoint")
    (newest,) = hidden(store, "checkpoint")
    assert newest not in earlier
    mount.stop()
    assert "whole" in output("verify", store.url)  # so the numbers of events have gone on


@on_dir
def test_a_rescue_stops_pruning_without_its_event(mount, store):
    write(mount.path, {"f": b"good"})
    mount.sync()
    kill_and_await_notice(mount, "f", b"half")
    mount.sync()
    without_history(mount)
    output("gc", mount.path, "--history", 0)
    assert list(commands(mount.cold())) == ["f"]


@on_dir
def test_facts_are_pruned_with_history(mount):
    make_facts(mount)
    output("snapshot", "delete", mount.path, "kept")
    for command in commands(mount).values():
        output(*command.split()[1:])
    mount.sync()
    counts = "SELECT " + ", ".join(f"(SELECT count(*) FROM {table})" for table in FACTS)
    assert all(sql(mount, counts)[0])
    output("gc", mount.path, "--history", 0)
    first = sql(mount, "SELECT min(seq) FROM history")[0][0]
    for table in FACTS:
        assert sql(mount, f"SELECT * FROM {table} WHERE event < {first}") == []
    assert mount.status()["notices"] == []
    expect(0, "done", "apply", mount.path, "--key", "k", input=rename("b", "c"))
    assert sql(mount, "SELECT * FROM operation_changes") == []


@on_dir
def test_an_operation_waits_for_its_parked_file_without_history(faulty):
    write(faulty.path, {"a": b"1"})
    faulty.sync()
    refuse(faulty, "forbidden")
    number = started("apply", faulty.path, input=rename("a", "forbidden"))
    expect_applied("wait", faulty.path, number, cause="550")
    without_history(faulty)
    expect_applied("wait", faulty.path, number, cause="550")
    faulty.heal()
    expect(0, "done", "wait", faulty.path, number)


@on_dir
def test_a_replaced_target_is_known_without_history(faulty, tmp_path):
    number = replace_target_of_stalled_promotion(faulty, tmp_path)
    faulty.kill()
    faulty.heal()
    faulty.start().sync()
    without_history(faulty)
    expect(0, "done", "wait", faulty.path, number, cause="source stays")
    assert os.path.exists(tmp_path / "input") and read(faulty.path) == {"target": b"later"}
    assert sql(faulty, "SELECT * FROM promotion_targets") == []


def sources_with(pattern):
    """The files whose code, without comments, has the pattern."""
    return {
        str(file.relative_to(ROOT))
        for top in ("journal", "src")
        for file in (ROOT / top).rglob("*.c")
        if re.search(pattern, re.sub(r"/\*.*?\*/", "", file.read_text(), flags=re.S))
    }


def test_only_records_checkpoints_and_inspecting_commands_read_history():
    inspecting = {"journal/queries.c", "journal/timeline.c", "journal/unrecorded.c"}
    others = {"journal/events.c", "journal/facts.c"}
    assert sources_with(r"(FROM|JOIN|UPDATE|INTO)[\s\"]+(\w\.)?history\b") == inspecting | others
    readers = "events_(visit|search|span|of_notices_visit)|timeline_position|unrecorded_paths"
    commands_only = ("src/ops/", "src/cli/", "src/volume/status.c")
    callers = {f for f in sources_with(rf"\b({readers})\(") if not f.startswith(commands_only)}
    assert callers - inspecting == {"journal/events.c", "journal/facts.c"}


def test_one_place_translates_the_events_of_records():
    files = sources_with(r"FOR_EACH\(struct event, \w+, [\w>-]*record->events\)")
    assert files
    for file in files - {"src/ops/feed_record.c"}:  # which only inspects, for stagefs changes
        assert not re.search(r"g_str\w+\(event->op", (ROOT / file).read_text()), file
