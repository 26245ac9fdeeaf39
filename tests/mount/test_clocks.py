"""Durations and times, also where the writer's clock was wrong."""

import hashlib
import re
import shutil
import subprocess
import time
from datetime import datetime, timezone

import pytest

import servers
from mounts import hidden, read, stagefs, write
from test_history import bare, objects, output

pytestmark = pytest.mark.stores("dir")
DAY = 86400


@pytest.fixture
def session(new_mount, store):
    """Runs one writer with its clock off by so much, and makes each content a commit."""
    if not shutil.which("faketime"):
        servers.unavailable("faketime is missing")
    library = subprocess.check_output("faketime -m -f +0 printenv LD_PRELOAD".split(), text=True)
    wrong = {"LD_PRELOAD": library.strip(), "NO_FAKE_STAT": "1", "DONT_FAKE_MONOTONIC": "1"}
    wrong["ASAN_OPTIONS"] = "verify_asan_link_order=0"
    mount = new_mount("keep=1h")

    def run(offset, *contents):
        if mount.daemon:
            mount.stop()
        usual = store.env
        store.env = {**usual, **wrong, "FAKETIME": offset} if offset else usual
        mount.start()
        store.env = usual
        for content in contents:
            write(mount.path, {"doc": content})
            mount.sync()
        return mount

    return run


def now():
    return datetime.now(timezone.utc).isoformat()


def content_at(source, moment):
    manifest = output("manifest", *source, "--at", moment)
    return manifest.split()[0]


def digest(content):
    return hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("offset", ["-1h", "-20y", "+1h"])
def test_a_time_near_a_wrong_clock_is_refused_and_others_are_not(session, new_mount, store, offset):
    session(None, b"good")
    before = now()
    session(offset, b"spoilt")
    between = now()
    mount = session(None, b"mended")
    after = now()
    write(mount.path, {"doc": b"last"})
    mount.sync()
    for moment in (before, between):
        done = stagefs("restore", mount.path / "doc", "--at", moment, "--to", mount.path / "then")
        assert done.returncode == 1 and re.search(r"clock.*commit from \d+ to \d+", done.stderr)
        assert "clock" in stagefs("diff", *bare(store), moment, "now").stderr
    assert new_mount(f"at={before}").try_start() == 1
    assert read(mount.path) == {"doc": b"last"}
    for source in ([mount.path], bare(store)):
        assert content_at(source, after) == digest(b"mended")
        assert content_at(source, "now") == digest(b"last")
    for bound, moment in (("--since", before), ("--until", between)):
        listed = objects("log", mount.path, bound, moment, "--op", "write")
        assert digest(b"spoilt") in [event["sha256"] for event in listed]
    assert len(objects("log", mount.path, "--since", after, "--op", "write")) == 1


def test_a_clock_that_is_still_slow_gives_no_later_tree(session):
    session(None, b"good")
    moment = now()
    mount = session("-1h", b"spoilt")
    assert "clock" in stagefs("restore", mount.path / "doc", "--at", moment).stderr
    assert content_at([mount.path], "now") == digest(b"spoilt")


def test_a_slow_clock_ages_neither_history_nor_the_attic(session, store):
    session(None, b"good")
    session("-3d", b"spoilt")
    mount = session(None)
    assert output("gc", mount.path, "--history", "1d") == "" and len(hidden(store, "attic")) == 1
    output("gc", session("+2h").path)
    assert hidden(store, "attic") == []


def test_a_fast_clock_empties_no_attic_by_itself(session, store):
    session(None, b"good", b"spoilt")
    (kept,) = hidden(store, "attic")
    mount = session("+1y", b"later")
    assert kept in output("gc", mount.path, "--dry-run")
    mount.sync()
    assert kept in hidden(store, "attic")
    output("gc", mount.path)
    assert kept not in hidden(store, "attic")


def test_a_slow_clock_does_not_shorten_a_killed_writers_30_days(session, store):
    session(None, b"good")
    mount = session("-40d")
    subprocess.run(["sh", "-c", "exec >doc; kill -KILL $$"], cwd=mount.path)
    mount.sync()
    session(None)
    output("gc", session("+2h").path)
    assert [store.get(key) for key in hidden(store, "attic")] == [b"good"]


def test_a_local_time_that_occurred_twice_needs_its_zone(mount):
    berlin = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
    done = stagefs("log", mount.path, "--since", "2025-10-26T02:30", env=berlin)
    assert done.returncode == 2 and "twice" in done.stderr
    for moment in ("2025-10-26T02:30+01:00", "2025-10-26T03:30", "2025-07-01 12:00", "2025-10-26"):
        output("log", mount.path, "--since", moment, env=berlin)


@pytest.mark.parametrize(
    "text, days", [("2w", 14), ("6mo", 182.625), ("2 Years", 730.5), ("86400", 1), ("1.5d", 1.5)]
)
def test_keep_understands_long_units(new_mount, store, text, days):
    mount = new_mount(f"keep={text}").start()
    for content in (b"1", b"2"):
        write(mount.path, {"f": content})
        mount.sync()
    (kept,) = hidden(store, "attic")
    assert abs(int(kept.rpartition("-")[2]) - time.time() - days * DAY) < 600


def test_an_ambiguous_duration_is_refused_everywhere(mount, store, tmp_path):
    config = tmp_path / "volumes.conf"
    config.write_text(f"[photos]\nstore = {store.url}\nkeep = 6M\n")
    for words in (
        *(["mount", store.url, tmp_path, "-o", f"{name}=6M"] for name in ("keep", "refresh")),
        ["mount", "photos", tmp_path],
        ["gc", mount.path, "--history", "6M"],
        ["sync", mount.path, "--timeout", "6M"],
        ["status", mount.path, "--check", "--warning", "6M"],
        ["log", mount.path, "--since", "6M ago"],
        ["diff", mount.path, "6 M AGO", "now"],
        ["restore", mount.path, "--at", "6M ago"],
    ):
        done = stagefs(*words, env={"STAGEFS_CONFIG": str(config)})
        assert done.returncode and "6m for minutes or 6mo for months" in done.stdout + done.stderr


def test_ages_that_are_likely_mistakes_are_refused(mount):
    for text, advice in {
        "30": "30s for seconds or 30d for days",
        "101y": "100y",
        "9" * 400: "100y",
        **dict.fromkeys(["0x1d", "1e3s", "1,5h", "-1d", "1h30m", "d", "1s|sec"], "units"),
    }.items():
        done = stagefs("gc", mount.path, f"--history={text}")
        assert done.returncode == 2 and advice in done.stderr
