"""promote, remove and run delete no byte that the copy lacks, whatever happens to the source."""

import contextlib
import errno
import json
import mmap
import os
import subprocess

import pytest

import servers
from killed import python
from mounts import STAGEFS, errno_of, hidden, published, read, stagefs, wait_until, write
from test_transactions import expect, expect_applied, lines, on_dir
from views import view

TREE = {"a": b"1", "sub/b": b"2", "sub/" + "n" * 255: b"3"}
OPEN = "is open for writing"


@pytest.fixture
def other(new_mount, tmp_path):
    """A second volume."""
    return new_mount("refresh=0", on=servers.Directory(tmp_path / "other"), faulty=True).start()


@contextlib.contextmanager
def in_background(*words):
    """The command's outcome is in what this yields, once the block has ended."""
    command = [STAGEFS, *map(str, words), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process
            process.report = json.loads(process.communicate(timeout=60)[0] or "null")
        finally:
            process.kill()


@contextlib.contextmanager
def held_at(mount, key, *words):
    """Runs a command, which waits during the block at its first look at a key on the store."""
    mount.inject("stall", "stat", key)
    with in_background(*words) as process:
        wait_until(mount.calls)
        yield process
        mount.heal()


@on_dir
def test_an_open_source_stays_until_it_is_closed(mount, other, store, tmp_path):
    clone = other.path / stagefs("tx", "begin", other.path).stdout.strip()
    for number, home in enumerate([tmp_path / "local", other.path, clone]):
        tree, target = home / f"tree{number}", mount.path / f"tree{number}"
        write(tree, TREE)
        with open(tree / "sub/b", "ab", buffering=0) as writer, open(tree / "a", "rb"):
            assert not expect(75, "retryable", "promote", tree, target, cause=OPEN)["applied"]
            assert not target.exists()
            expect(0, "done", "promote", tree, target, "--keep-source")
            expect(75, "retryable", "remove", tree, "--after", target, cause=f"sub/b {OPEN}")
            later = expect_applied("promote", tree, target, cause=OPEN)["id"]
            assert read(tree) == TREE
            writer.write(b" and more")
        expect(0, "done", "wait", mount.path, later, cause="stays")
        with open(tree / "a", "rb"):
            expect(0, "done", "promote", tree, target, "--replace")
        assert not tree.exists() and store.get(f"{target.name}/sub/b") == b"2 and more"


@on_dir
def test_a_mapping_and_another_link_count_as_open(mount, tmp_path):
    for home in (tmp_path / "local", mount.path / "here"):
        write(home, {"f": b"1"})
        write(mount.path, {"copy": b"1"})
        os.link(home / "f", home / "link")
        with open(home / "link", "r+b") as file:
            mapping = mmap.mmap(file.fileno(), 1)
        with mapping:
            number = expect_applied("promote", home / "f", mount.path / "copy", cause=OPEN)["id"]
        expect(0, "done", "wait", mount.path, number)
        assert read(home) == {"link": b"1"}


@on_dir
def test_a_mapping_on_overlayfs_counts_as_open(root, mount, tmp_path):
    layers, top = tmp_path / "layers", tmp_path / "overlay"
    write(layers, {"lower/old": b"12345", "upper/new": b"12345"})
    for directory in (layers / "work", top):
        directory.mkdir()
    options = f"lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work"
    if subprocess.run(["mount", "-t", "overlay", "overlay", "-o", options, top]).returncode:
        pytest.skip("overlayfs cannot be mounted here")
    try:
        for name in ("old", "new"):
            words = ["promote", top / name, mount.path / name]
            code = python("map_and_close(); print(flush=True); sys.stdin.read()", top / name)
            with subprocess.Popen(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
                writer.stdout.readline()
                expect(75, "retryable", *words, cause=OPEN)
            expect(0, "done", *words)
        assert os.listdir(top) == []
    finally:
        subprocess.run(["umount", top], check=True)


@on_dir
def test_a_rename_takes_its_writer_along(mount, store):
    write(mount.path, {"log": b"early"})
    with open(mount.path / "log", "ab", buffering=0) as writer:
        expect(0, "done", "promote", mount.path / "log", mount.path / "final")
        assert published(store) == {"final": b"early"}
        writer.write(b" late")
    mount.sync()
    assert published(store) == {"final": b"early late"}


@on_dir
def test_a_source_of_another_user_stays_without_proof(root, mount, tmp_path):
    source = tmp_path / "theirs"
    source.write_bytes(b"1")
    os.chown(source, servers.NOBODY, servers.NOBODY)

    def without_leases(*words):
        command = ["setpriv", "--bounding-set=-lease", STAGEFS, *words]
        return subprocess.run(command, capture_output=True, text=True)

    for status, words in ((0, ["promote", source]), (1, ["remove", source, "--after"])):
        done = without_leases(*words, mount.path / "f")
        assert done.returncode == status and "--assume-closed" in done.stderr and source.exists()
    assert without_leases("promote", source, mount.path / "f", "--assume-closed").returncode == 0
    assert not source.exists()


def edit_unseen(path):
    before = path.stat()
    path.write_bytes(b"X")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@on_dir
def test_a_source_that_changes_at_the_last_moment(faulty, tmp_path):
    home, before_move, after_move = tmp_path / "home", ".stagefs-scratch-", "tree/a"
    write(faulty.path / "tree", TREE)
    faulty.sync()
    words = ["remove", home / "tree", "--after", faulty.path / "tree"]
    write(home / "tree", TREE)
    with held_at(faulty, before_move, *words) as command:
        edit_unseen(home / "tree/a")
    assert command.report["outcome"] == "stale" and os.listdir(home) == ["tree"]
    assert read(home / "tree") == TREE | {"a": b"X"}

    write(home / "tree", TREE)
    (home / "tree/sub").chmod(0o750)
    with held_at(faulty, after_move, *words) as command:
        write(home / "tree", {"late": b"4"})
    assert command.report["outcome"] == "stale" and not command.report["applied"]
    assert read(home / "tree") == TREE | {"late": b"4"} and os.listdir(home) == ["tree"]
    assert (home / "tree/sub").stat().st_mode == 0o40750

    words = ["remove", home / "tree/a", "--after", faulty.path / "tree/a"]
    with held_at(faulty, after_move, *words) as command:
        (home / "tree/late").rename(home / "tree/a")
    assert command.report["outcome"] == "done" and (home / "tree/a").read_bytes() == b"4"

    write(home / "tree", TREE)
    with held_at(faulty, after_move, *words) as command:
        edit_unseen(home / "tree/a.stagefs-aside")
        write(home / "tree", {"a": b"5"})
    (kept,) = home.glob("tree/a.conflict-*")
    assert str(kept) in command.report["cause"]
    assert (kept.read_bytes(), (home / "tree/a").read_bytes()) == (b"X", b"5")


@on_dir
def test_a_command_that_is_killed_while_its_source_is_aside(faulty, tmp_path):
    home, copy = tmp_path / "home", faulty.path / "tree"
    write(copy, TREE)
    faulty.sync()
    for words in (["promote", home / "tree", copy], ["remove", home / "tree", "--after", copy]):
        write(home / "tree", TREE)
        with held_at(faulty, "tree/a", *words) as command:
            command.kill()
        assert read(home / "tree.stagefs-aside") == TREE
        (home / "tree.stagefs-aside/a").unlink()  # as if its deletion had begun
        expect(0, "done", *words, "--timeout", 30)
        assert os.listdir(home) == []

    source = home / ("n" * 255)
    source.write_bytes(b"1")
    with open(source, "ab"):
        number = expect_applied("promote", source, copy / "a")["id"]
    with held_at(faulty, "tree/a", "wait", faulty.path, number) as command:
        command.kill()
    assert not source.exists() and list(read(home).values()) == [b"1"]
    expect(0, "done", "wait", faulty.path, number)
    assert os.listdir(home) == []

    source.write_bytes(b"1")
    with open(source, "ab"):
        number = expect_applied("promote", source, copy / "a")["id"]
    with held_at(faulty, "tree/a", "wait", faulty.path, number) as command:
        command.kill()
    (copy / "a").unlink()
    expect(4, "incomplete", "wait", faulty.path, number)
    assert read(home) == {source.name: b"1"}


@on_dir
def test_a_link_that_the_store_shows_as_a_file(root, new_mount, other, tmp_path):
    served, shown = servers.Directory(tmp_path / "served"), servers.Directory(tmp_path / "shown")
    write(tmp_path, {"local": b"1"})
    served.put("same", b"2")
    other.store.put("elsewhere", b"3")
    for end in (tmp_path / "local", served.root / "same", other.store.root / "elsewhere"):
        (served.root / f"to-{end.name}").symlink_to(end)
    follows = ["bindfs", "--resolve-symlinks", "-o", "attr_timeout=0,entry_timeout=0"]
    with view(follows, served.root, shown.root):
        mount = new_mount("refresh=0", on=shown).start()
        for source in (tmp_path / "local", mount.path / "same", other.path / "elsewhere"):
            link = mount.path / f"to-{source.name}"
            expect(3, "conflict", "remove", source, "--after", link, cause="only a link")
            expect(4, "incomplete", "promote", source, link, cause="only a link")
            assert source.read_bytes() == (served.root / link.name).read_bytes()
        mount.stop()
    other.stop()
    assert hidden(served, "attic") == hidden(other.store, "attic") == []


@pytest.mark.stores("dir", "s3")
def test_crossed_removals_leave_a_copy(faulty, other, store):
    for each in (faulty, other):
        write(each.path, {"f": b"1"})
        each.sync()
    one, two = faulty.path / "f", other.path / "f"
    with held_at(faulty, ".stagefs-scratch-", "remove", two, "--after", one) as late:
        other.inject("stall", "stat", ".stagefs-scratch-")
        with in_background("remove", one, "--after", two) as early:
            wait_until(other.calls)
            other.heal()
    assert (early.report["outcome"], late.report["outcome"]) == ("done", "conflict")
    assert (published(store), published(other.store)) == ({}, {"f": b"1"})


@on_dir
def test_a_promotion_keeps_links_and_attributes(root, mount, tmp_path):
    tree = tmp_path / "tree"
    write(tree, TREE)
    os.link(tree / "a", tree / "sub/twin")
    os.setxattr(tree / "a", "user.note", b"kept")
    os.chown(tree / "a", 12, 34)
    os.setxattr(tree / "sub/b", "user.stagefs.state", b"reserved on a mount")
    expect(1, "failed", "promote", tree, mount.path / "tree", cause="user.stagefs.state")
    os.removexattr(tree / "sub/b", "user.stagefs.state")
    expect(0, "done", "promote", tree, mount.path / "tree")
    file = mount.cold().path / "tree/a"
    assert file.samefile(mount.path / "tree/sub/twin") and not tree.exists()
    assert (os.getxattr(file, "user.note"), file.stat()[4:6]) == (b"kept", (12, 34))


@on_dir
def test_a_commit_loses_no_writer_and_changes_no_content_outside(mount, store):
    write(mount.path, {"site/f": b"1"})
    os.link(mount.path / "site/f", mount.path / "outside")
    clone = mount.path / stagefs("tx", "begin", mount.path / "site").stdout.strip()
    with open(clone / "f", "ab", buffering=0) as writer:
        writer.write(b"2")
        expect(3, "conflict", "tx", "commit", clone, cause=f"/site/f {OPEN}")
    expect(0, "done", "tx", "commit", clone)
    assert published(store) == read(mount.path) == {"site/f": b"12", "outside": b"1"}


@on_dir
def test_the_directory_of_a_run_keeps_its_name(mount):
    top, site = mount.path, mount.path / "above/site"
    site.mkdir(parents=True)
    command = [STAGEFS, "run", site, "--", "sh", "-c", f"echo; read line; echo 1 >{site}/f; exit 1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for path in (site, site.parent):
            assert errno_of(os.rename, path, top / "moved") == errno.EBUSY
        assert errno_of(os.rmdir, site) == errno.EBUSY
        removal = lines(dict(op="remove", path="above", recursive=True))
        expect(3, "conflict", "apply", top, input=removal, cause="stagefs run is at work")
        expect(3, "conflict", "run", top, "--", "rm", "-r", "above")
    assert read(top) == {}
    os.rename(site, top / "moved")


@on_dir
def test_a_source_that_is_replaced_on_its_store_stays(mount, new_mount, tmp_path):
    inbox = new_mount(on=servers.Directory(tmp_path / "inbox"), faulty=True)
    inbox.store.put("f", b"1")
    write(mount.path, {"copy": b"1"})
    assert read(inbox.start().path) == {"f": b"1"}
    inbox.sync()
    inbox.inject("stall", "rename", "log/")
    with in_background("remove", inbox.path / "f", "--after", mount.path / "copy") as command:
        wait_until(inbox.calls)
        inbox.store.put("f", b"the second")
        inbox.heal()
    assert command.report["outcome"] == "done" and "stays" in command.report["cause"]
    assert published(inbox.store) == {"f": b"the second"}
