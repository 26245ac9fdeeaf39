"""Checkpoints, pruning, signatures and past moments."""

import errno
import hashlib
import os
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from mounts import errno_of, hidden, published, read, stagefs, wait_until, write
from test_history import bare, objects, on_dir, output
from test_posix import shell
from test_random_operations import describe


def fill(mount):
    shell("mkdir -p d/e; echo 1 >d/f; ln d/f d/g; ln -s f d/l; mkfifo p; : >empty", mount.path)
    write(mount.path, {"large": bytes(range(256)) * 9000, "odd\n": b"name"})
    os.setxattr(mount.path / "d/f", "user.note", b"hi")
    mount.sync()


def inodes(root):
    return {name: (root / name).stat().st_ino for name in read(root)}


def test_a_cold_mount_starts_from_the_checkpoint(new_mount, store):
    mount = new_mount(faulty=True).start()
    fill(mount)
    output("snapshot", "create", mount.path, "kept")
    shell("echo 2 >d/f", mount.path)
    output("tx", "begin", mount.path / "d")
    with open(mount.path / "unborn", "w"):
        output("gc", mount.path, "--checkpoint")
        os.unlink(mount.path / "unborn")
    shell("mv d moved", mount.path)
    mount.sync()
    before = describe(mount.path), inodes(mount.path), objects("log", mount.path)
    mount.stop()
    mount.forget()
    mount.inject("fail", "get", "/log/000000000002/")
    assert (describe(mount.start().path), inodes(mount.path), objects("log", mount.path)) == before
    mount.heal()
    assert (mount.path / ".stagefs/snapshots/kept/d/f").read_text() == "1\n"
    assert os.listdir(mount.path / ".stagefs") == ["snapshots"]
    output("restore", mount.path / "d", "--at", "kept")
    output("gc", mount.path, "--checkpoint")
    assert len(hidden(store, "checkpoint")) == 1 and published(store)["d/f"] == b"1\n"
    output("verify", mount.path, "--deep")
    output("verify", *bare(store), env=store.env)


@on_dir
def test_a_long_history_gets_a_checkpoint_by_itself(faulty, new_mount, store):
    """A parked file keeps the volume from ever having everything on the store."""
    mount = faulty
    mount.inject("refuse", "rename", "locked")
    write(mount.path, {"f": b"1", "locked": b"2"})
    for number in range(50000):
        os.utime(mount.path / "f", (number, number))
    assert stagefs("sync", mount.path).returncode == 1
    output("gc", mount.path, "--checkpoint")  # while the other is being made
    assert len(objects("log", mount.path, "--op", "checkpoint")) == 2
    assert len(hidden(store, "checkpoint")) == 1 and not (mount.state / "replay").exists()
    reader = new_mount("ro", faulty=True)
    reader.inject("fail", "get", "/log/000000000002/")
    assert (reader.start().path / "f").stat().st_mtime == 49999
    assert read(reader.path) == {"f": b"1", "locked": b"2"}  # which lies in staging


def rewrite_checkpoint(store, work, script):
    (key,) = hidden(store, "checkpoint")
    plain = work / "plain.db"
    plain.write_bytes(subprocess.check_output(["zstd", "-d"], input=store.get(key)))
    with sqlite3.connect(plain) as database:
        database.executescript(script)
    database.close()
    packed = subprocess.check_output(["zstd"], input=plain.read_bytes())
    store.delete(key)
    key = f"{key.rsplit('-', 1)[0]}-{hashlib.sha256(packed).hexdigest()}.sqlite.zst"
    store.put(key, packed)
    return key


@on_dir
@pytest.mark.parametrize(
    "script",
    [
        "UPDATE entries SET name = '../out' WHERE name = 'f'",
        "UPDATE places SET name = '..' WHERE name = 'd'",
        "INSERT INTO entries SELECT ino, 'loop', ino, NULL FROM entries WHERE name = 'e'",
        "UPDATE contents SET sums = x'00'",
        "INSERT INTO history (seq) VALUES (1)",
        "DROP TABLE steps",
        "DROP TABLE attempts; CREATE VIEW attempts AS WITH RECURSIVE r (record, time, error) AS "
        "(VALUES (1, 1, 1) UNION ALL SELECT * FROM r) SELECT * FROM r",
    ],
)
def test_an_unsafe_checkpoint_is_refused(mount, store, tmp_path, script):
    fill(mount)
    output("gc", mount.path, "--history", 0)
    key = rewrite_checkpoint(store, tmp_path, script)
    done = stagefs("log", store.url)
    assert done.returncode == 3 and f"{key} is damaged" in done.stderr


@on_dir
def test_a_newer_checkpoint_format_is_refused(mount, store, tmp_path):
    output("gc", mount.path, "--history", 0)
    rewrite_checkpoint(store, tmp_path, "PRAGMA user_version = 2")
    assert "has format 2" in stagefs("log", store.url).stderr


@on_dir
def test_a_forged_checkpoint_is_passed_over_and_named(mount, store, tmp_path):
    fill(mount)
    output("gc", mount.path, "--checkpoint")
    tree = describe(mount.path)
    key = rewrite_checkpoint(store, tmp_path, "UPDATE nodes SET mode = mode | 2559")
    assert describe(mount.cold().path) == tree and key in mount.said()
    assert key in output("verify", store.url, status=3)


@on_dir
@pytest.mark.parametrize("harm", ["forge", "cut"])
def test_a_bad_base_is_never_built_on_and_can_be_replaced(new_mount, mount, store, tmp_path, harm):
    fill(mount)
    output("gc", mount.path, "--history", 0)
    tree, (key,) = describe(mount.path), hidden(store, "checkpoint")
    if harm == "forge":
        rewrite_checkpoint(store, tmp_path, "UPDATE nodes SET mode = mode | 2559")
    else:
        store.put(key, store.get(key)[:-1])
    assert key in output("verify", mount.path, status=3)
    assert stagefs("restore", mount.path, "--at", "now").returncode != 0
    assert new_mount("ro").try_start() == 3
    output("gc", mount.path, "--history", 0)
    assert describe(mount.cold().path) == tree


@on_dir
def test_a_follower_that_is_up_to_date_outlives_pruning(new_mount, mount):
    fill(mount)
    follower = new_mount("ro").start()
    output("gc", mount.path, "--history", 0)
    write(mount.path, {"new": b"1"})
    mount.sync()
    follower.sync()
    assert describe(follower.path) == describe(mount.path)


@on_dir
def test_the_first_sweep_of_a_mount_does_not_answer_for_pruning(faulty, store):
    fill(faulty)
    faulty.inject("refuse", "remove", "/log/")
    output("gc", faulty.path, "--history", 0, status=1)
    records = hidden(store, "log")
    faulty.kill()
    faulty.inject("fail", "list", ".stagefs/log")  # it cannot claim, but gc can look
    write(faulty.start().path, {"new": b"1"})  # so that gc waits for the store
    looks = faulty.status()["requests"]["list"]
    with ThreadPoolExecutor() as pool:
        try:
            gc = pool.submit(output, "gc", faulty.path)
            wait_until(lambda: faulty.status()["requests"]["list"] > looks)
            faulty.status()  # by now it has asked for its sweep
        finally:
            faulty.heal()
    gc.result()
    assert records[0] not in hidden(store, "log")


@on_dir
def test_gc_does_not_give_up_once_the_store_works_again(faulty):
    faulty.inject("fail", "put")
    write(faulty.path, {"new": b"1"})
    with ThreadPoolExecutor() as pool:
        try:
            wait_until(lambda: "injected" in faulty.said())
            gc = pool.submit(output, "gc", faulty.path)
            wait([gc], 0.5)
            faulty.inject("stall", "list", ".stagefs/stage")  # the sweep that follows the commit
            wait([gc], 2.5)
        finally:
            faulty.heal()
    gc.result()


@on_dir
def test_pruning_follows_a_commit_whose_note_got_no_reply(faulty, store):
    fill(faulty)
    records = hidden(store, "log")
    faulty.inject("lose", "put", "/done/")
    output("gc", faulty.path, "--history", 0)
    assert records[0] not in hidden(store, "log")


def test_pruning_keeps_the_tree_and_is_recorded(mount, store):
    fill(mount)
    output("gc", mount.path, "--checkpoint")
    old = mount.status()["commit"]
    shell("echo 2 >second", mount.path)
    output("snapshot", "create", mount.path, "kept")
    records = hidden(store, "log")
    assert output("gc", mount.path, "--history", "1d") == ""
    assert "commits 1 to" in output("gc", mount.path, "--history", 0, "--dry-run")
    assert hidden(store, "log") == records
    output("gc", mount.path, "--history", 0)
    assert records[old - 1] not in hidden(store, "log") and records[-1] in hidden(store, "log")
    assert len(hidden(store, "done")) == len(hidden(store, "log"))
    assert ["-base-" in key for key in hidden(store, "checkpoint")] == [True]
    events, tree = objects("log", mount.path), describe(mount.path)
    assert events[-1]["op"] == "prune" and "/large" not in [event["path"] for event in events]
    assert objects("log", *bare(store), env=store.env) == events
    assert describe(mount.cold().path) == tree and objects("log", mount.path) == events
    shell("rm second", mount.path)
    output("restore", mount.path / "second", "--at", "kept")
    output("manifest", mount.path, "--at", 2, status=1)
    output("snapshot", "delete", mount.path, "kept")
    output("gc", mount.path, "--history", 0)
    assert len(hidden(store, "log")) == len(hidden(store, "checkpoint")) == 1
    output("verify", mount.path, "--deep")
    output("verify", *bare(store), env=store.env)
    assert describe(mount.cold().path) == tree and published(store)["second"] == b"2\n"


@on_dir
def test_records_that_vanish_behind_a_checkpoint_are_no_pruning(mount, store):
    fill(mount)
    output("gc", mount.path, "--checkpoint")
    (key,) = hidden(store, "checkpoint")
    store.put(key.replace("-full-", "-base-"), store.get(key))
    shutil.rmtree((store.root / hidden(store, "log")[0]).parent)
    assert "-base-" in output("verify", store.url, status=3)


def make_key(path):
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", path], check=True)
    public = subprocess.check_output(["openssl", "pkey", "-in", path, "-pubout"])
    path.with_suffix(".pub").write_bytes(b"\xef\xbb\xbf\r\n" + public.replace(b"\n", b"\r\n"))
    return path, path.with_suffix(".pub")


def test_signatures_catch_a_chain_that_was_rewritten_or_continued(mount, store, tmp_path):
    (secret, public), (_, other) = make_key(tmp_path / "a.pem"), make_key(tmp_path / "b.pem")
    write(mount.path, {"unsigned": b"1"})
    mount.stop()
    assert "signed no record" in output("verify", mount.state, "--key", public, status=3)
    write(mount.start(f"sign_key={secret}").path, {"signed": b"2"})
    mount.sync()
    for source in ([mount.path], [mount.state], bare(store)):
        (report,) = objects("verify", *source, "--key", public, env=store.env)
        assert 1 < report["signed_from"] < report["commit"]
        output("verify", *source, "--key", other, status=3, env=store.env)
    shell("rm signed", mount.cold().path)
    mount.sync()
    said = output("verify", *bare(store), "--key", public, status=3, env=store.env)
    assert hidden(store, "log")[-1] in said


@on_dir
def test_an_unsigned_commit_that_is_not_done_is_found(mount, store, tmp_path):
    secret, public = make_key(tmp_path / "a.pem")
    mount.stop()
    mount.start(f"sign_key={secret}").stop()
    mount.start().kill()
    store.delete(hidden(store, "done")[-1])
    assert "carry it out" in output("verify", store.url, "--key", public, status=3)


@on_dir
def test_a_key_of_the_wrong_kind_is_refused(new_mount, tmp_path):
    _, public = make_key(tmp_path / "a.pem")
    mount = new_mount(f"sign_key={public}")
    assert mount.try_start() == 2 and "no private Ed25519 key" in mount.said()


def test_a_mount_shows_a_past_moment(new_mount, store):
    mount = new_mount("keep=1d").start()
    fill(mount)
    tree, commit = describe(mount.path), mount.status()["commit"]
    shell("echo 2 >d/f; rm large; echo 3 >new", mount.path)
    output("gc", mount.path, "--checkpoint")
    past = new_mount(f"at={commit}", "ro").start()
    shell("mv d later; rm later/g", mount.path)
    mount.sync()
    store.put("outside", b"4")
    keys = store.keys()
    assert describe(past.path) == tree
    assert errno_of(os.mkdir, past.path / "x") == errno.EROFS
    past.stop()
    assert store.keys() == keys
    assert new_mount("at=nonsense", "ro").try_start() == 2


@on_dir
def test_a_state_directory_alone_has_past_trees(mount, store, tmp_path):
    write(mount.path, {"f": b"1"})
    mount.sync()
    commit, manifest = mount.status()["commit"], output("manifest", mount.path)
    write(mount.path, {"f": b"2"})
    output("gc", mount.path, "--checkpoint")
    mount.stop()
    assert output("manifest", mount.state, "--at", commit) == manifest
    assert output("diff", mount.state, commit, "now").split() == ["changed", "/f"]
    mount.forget()
    assert output("manifest", mount.start().path, "--at", commit) == manifest
    assert "name the store" in stagefs("manifest", mount.state, "--at", commit).stderr


@on_dir
@pytest.mark.parametrize("gc", [[], ["--checkpoint"], ["--history", 0]])
def test_a_cold_mount_knows_twins_in_letter_case(new_mount, store, gc):
    mount = new_mount(faulty=True)
    mount.inject("fold")
    write(mount.start().path, {"readme": b"1"})
    output("gc", mount.path, *gc)
    write(mount.cold().path, {"README": b"2"})
    mount.sync()
    (twin,) = set(published(store)) - {"readme"}
    assert twin.lower().startswith("readme~") and published(store)["readme"] == b"1"
