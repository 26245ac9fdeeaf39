"""Programs that write straight to the store, second writers, and followers."""

import contextlib
import errno
import os
import shutil
import subprocess
import threading
import time

import pytest

import servers
from mounts import MIB, errno_of, hidden, published, read, stagefs, wait_until, write

on_dir = pytest.mark.stores("dir")


def shows(mount, files):
    try:
        return read(mount.path) == files
    except OSError:
        return False


def test_outside_changes_appear(new_mount, store):
    mount = new_mount("refresh=0.4").start()
    write(mount.path, {"same size": b"old", "gone": b"1", "folder/gone": b"2", "stays": b"3"})
    mount.sync()
    time.sleep(1.1)  # FTP's times have whole seconds
    files = {"same size": b"new", "new/deep/file": b"4", "stays": b"3"}
    for key in ("same size", "new/deep/file"):
        store.put(key, files[key])
    for key in ("gone", "folder/gone"):
        store.delete(key)
    wait_until(lambda: shows(mount, files))
    assert read(mount.cold().path) == published(store) == files


@pytest.mark.stores("dir", "ftp", "s3", "garage")
@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("size", [1, MIB])
def test_a_conflict_keeps_both_contents(mount, store, known, size):
    if known:
        write(mount.path, {"doc": b"first"})
    mount.sync()
    with open(mount.path / "doc", "wb") as file:
        file.write(b"m" * size)
        store.put("doc", b"theirs, and longer")
    done = stagefs("sync", mount.path)
    assert done.returncode == 3 and "doc.conflict-" in done.stderr
    mount.sync()
    files = published(store)
    assert files["doc"] == b"m" * size and sorted(files.values())[1] == b"theirs, and longer"
    wait_until(lambda: shows(mount, files))


@pytest.mark.stores("s3")
@pytest.mark.parametrize("marker", ["link/", "link/below/"])
def test_an_object_that_stays_behind_a_symbolic_link_is_one_conflict(new_mount, store, marker):
    if getattr(store, "name", None) == "rclone":
        pytest.skip("rclone makes an ordinary file of a marker")
    mount = new_mount("refresh=0").start()
    os.symlink("elsewhere", mount.path / "link")
    store.put("link/deep/file", b"theirs")
    wait_until(lambda: len(os.listdir(mount.path)) == 2)
    assert stagefs("sync", mount.path).returncode == 3
    store.put(marker, b"a folder's marker with bytes is never moved")
    store.put("later", b"1")
    wait_until(lambda: "later" in os.listdir(mount.path))
    mount.sync()
    assert len(os.listdir(mount.path)) == 3
    assert sorted(read(mount.path).values()) == [b"1", b"theirs"]


def test_deleting_and_moving_spare_what_has_changed_outside(held, store):
    write(held.path, {"deleted": b"1", "moved": b"2", "folder/ours": b"3"})
    held.sync()
    theirs = dict.fromkeys(["deleted", "moved", "folder/theirs"], b"theirs")
    for key, data in theirs.items():
        store.put(key, data)
    os.unlink(held.path / "deleted")
    os.rename(held.path / "moved", held.path / "target")
    shutil.rmtree(held.path / "folder")
    assert stagefs("sync", held.path).returncode == 3
    assert published(store) == theirs | {"target": b"2"}
    wait_until(lambda: shows(held, theirs | {"target": b"2"}))


def test_refusing_outside_changes(new_mount, store):
    mount = new_mount("outside=refuse", "refresh=0.4").start()
    write(mount.path, {"f": b"ours"})
    mount.sync()
    store.put("f", b"theirs")
    wait_until(lambda: errno_of((mount.path / "f").read_bytes) == errno.EIO)
    assert mount.notices("damage")


def test_a_short_listing_is_not_taken_for_deletions(new_mount, store):
    files = {"a": b"1", "b": b"2", "c/d": b"3", "e/f": b"4"}
    mount = new_mount("refresh=0", faulty=True).start()
    write(mount.path, files)
    mount.sync()
    mount.inject("hide", "list")
    assert read(mount.path) == files
    assert mount.calls()
    assert read(mount.cold().path) == published(store) == files


@pytest.mark.only("pure-ftpd")
def test_a_server_that_stops_listing_at_10000_names(new_mount, store):
    mount = new_mount("refresh=0").start()
    ours = {f"ours-{i}": b"1" for i in range(20)}
    write(mount.path / "d", ours)
    mount.sync()
    for number in range(12_000):
        (store.root / "d" / str(number)).touch()
    wait_until(lambda: len(os.listdir(mount.path / "d")) > 9000)
    assert ours.keys() <= set(os.listdir(mount.path / "d"))


@pytest.mark.only("dir")
@pytest.mark.parametrize("other_volume", [False, True])
def test_another_store_under_the_same_name_is_left_alone(new_mount, store, other_volume):
    mount = new_mount("refresh=0").start()
    write(mount.path, {"ours": b"1"})
    mount.sync()
    address, mount.url = store.root, store.url
    store.stop()
    address.mkdir()
    if other_volume:
        stranger = new_mount()
        stranger.url = mount.url
        write(stranger.start().path, {"theirs": b"2"})
        stranger.stop()
    before = read(address)
    write(mount.path, {"new": b"3"})
    done = stagefs("sync", mount.path)
    assert done.returncode == 3 and "is not the volume" in done.stderr
    assert read(mount.path) == {"ours": b"1", "new": b"3"}
    mount.kill()
    assert mount.try_start("takeover") == 3
    assert read(address) == before and len(os.listdir(address)) == 2 * other_volume
    shutil.rmtree(address)
    store.start()
    mount.start().sync()
    assert published(store) == {"ours": b"1", "new": b"3"}


@pytest.mark.only("dir", "sftp")  # other servers show no links, and follow them by themselves
def test_links_on_the_store_lead_nowhere(mount, store, tmp_path):
    write(tmp_path, {"private/key": b"secret"})
    write(mount.path, {"d/f": b"1"})
    mount.sync()
    shutil.rmtree(store.root / "d")
    for name in ("d", "link"):
        (store.root / name).symlink_to(tmp_path / "private")
    write(mount.path, {"d/new": b"2"})
    stagefs("sync", mount.path)
    assert read(tmp_path / "private") == {"key": b"secret"}
    mount.kill()
    assert b"secret" not in read(mount.start().path).values()


@pytest.mark.stores("dir", "ftp", "s3", "garage")
def test_a_second_writer_is_refused_and_a_takeover_fences_the_first(new_mount, store, tmp_path):
    first, second = new_mount(faulty=True).start().hold(), new_mount()
    write(first.path, {"early": b"1"})
    first.sync()
    assert second.try_start() == 3
    assert str(first.path) in second.said()
    write(second.start("takeover").path, {"second": b"2"})
    second.sync()
    with open(first.path / "late", "wb") as file:
        os.fsync(file.fileno())
        file.write(b"unpublished")
        file.flush()
        os.fsync(file.fileno())
        assert stagefs("sync", first.path).returncode == 3
        assert errno_of(os.fsync, file.fileno()) == errno.EIO
    assert errno_of(os.mkdir, first.path / "x") == errno.EROFS
    first.kill()
    assert first.start().status()["role"] == "fenced"
    assert stagefs("salvage", first.path, tmp_path / "out").returncode == 0
    assert read(tmp_path / "out") == {"late": b"unpublished"}
    assert published(store) == {"early": b"1", "second": b"2"}


def test_a_state_that_is_only_behind_catches_up(new_mount):
    first, second = new_mount(), new_mount()
    for number, mount in enumerate([first, second, first, second]):
        write(mount.start().path, {f"f{number}": b"1", "last": b"%d" % number})
        mount.stop()
    assert read(first.start().path) == {**{f"f{i}": b"1" for i in range(4)}, "last": b"3"}


@pytest.mark.concurrent
def test_a_follower_sees_whole_commits(mount, new_mount, store):
    parts = {f"part-{i}": b"%d" % i for i in range(40)}
    write(mount.path / "0", parts)
    mount.sync()
    follower = new_mount("ro", "refresh=0.2", faulty=True)
    follower.inject("refuse", "put")
    follower.start()

    def keep_renaming():
        for number in range(8):
            os.rename(mount.path / str(number), mount.path / str(number + 1))
            mount.sync()

    writer = threading.Thread(target=keep_renaming)
    writer.start()
    seen = [0]
    while seen[-1] < 8:
        (name,) = os.listdir(follower.path)
        seen.append(int(name))
        try:
            folder = os.open(follower.path / name, os.O_RDONLY)
        except FileNotFoundError:
            continue
        for part in os.listdir(folder):
            with open(os.open(part, os.O_RDONLY, dir_fd=folder), "rb") as file:
                assert file.read() == parts[part]
        assert set(os.listdir(folder)) == set(parts)
        os.close(folder)
    writer.join()
    assert seen == sorted(seen) and follower.calls() == []
    assert errno_of(os.mkdir, follower.path / "x") == errno.EROFS


def test_a_follower_reads_past_a_writer_that_died_in_mid_commit(faulty, new_mount, store, kind):
    write(faulty.path, {"a/f": b"1"})
    faulty.sync()
    faulty.inject("stall", "put", "done/")
    os.rename(faulty.path / "a", faulty.path / "b")
    wait_until(faulty.calls)
    faulty.kill()
    assert published(store) == {"b/f": b"1"}
    assert read(new_mount("ro").start().path) == {"a/f": b"1"}


def test_a_follower_never_mixes_two_contents(mount, new_mount, store):
    write(mount.path, {"f": b"o" * 40 * MIB})
    mount.sync()
    follower = new_mount("ro", "refresh=0.2").start()
    with open(follower.path / "f", "rb", buffering=0) as old:
        assert old.read(10) == b"o" * 10
        write(mount.path, {"f": b"n" * 40 * MIB})
        mount.sync()
        wait_until(lambda: shows(follower, {"f": b"n" * 40 * MIB}))
        assert old.read(10) == b"o" * 10
        assert errno_of(os.pread, old.fileno(), 10, 30 * MIB) == errno.ESTALE
    assert hidden(store, "attic") == []


@on_dir
def test_a_directory_may_follow_a_file_that_was_deleted_outside(new_mount, store):
    mount = new_mount("refresh=0").start()
    write(mount.path, {"x": b"1", "y": b"2"})
    mount.sync()
    store.delete("x")
    assert os.listdir(mount.path) == ["y"]
    for data in (b"3", b"4"):
        write(mount.path, {"z": b"5", "x/f": data})
        mount.sync()
        assert published(store) == {"y": b"2", "z": b"5", "x/f": data}


def test_an_append_to_content_that_is_gone_is_set_aside(mount, store):
    write(mount.path, {"f": b"old"})
    assert os.listdir(mount.cold().path) == ["f"]
    store.put("f", b"theirs, and longer")
    with open(mount.path / "f", "ab") as file:
        file.write(b"mine")
    assert stagefs("sync", mount.path).returncode == 3
    assert list(read(mount.state / "set-aside").values()) == [b"\0\0\0mine"]
    wait_until(lambda: shows(mount, {"f": b"theirs, and longer"}))
    assert published(store) == {"f": b"theirs, and longer"}


@on_dir
def test_a_moved_directory_that_was_deleted_outside_comes_back_from_the_cache(mount, store):
    write(mount.path, {"d/sub/f": b"1"})
    mount.sync()
    shutil.rmtree(store.root / "d")
    os.rename(mount.path / "d", mount.path / "e")
    mount.sync()
    assert read(mount.cold().path) == published(store) == {"e/sub/f": b"1"}


@on_dir
def test_a_drop_folder_that_is_made_again_is_not_moved_twice(faulty, store):
    write(faulty.path, {"in/first": b"1"})
    faulty.sync()
    faulty.inject("die", "rename", "out")
    os.rename(faulty.path / "in", faulty.path / "out")
    faulty.daemon.wait(60)
    faulty.kill()
    faulty.heal()
    store.put("in/second", b"2")
    assert read(faulty.start().path) == published(store) == {"out/first": b"1", "in/second": b"2"}


@pytest.mark.only("dir")
def test_a_disk_that_goes_in_mid_commit_gets_no_note(new_mount, store):
    mount = new_mount("refresh=0", faulty=True).start()
    mount.sync()
    mount.inject("stall", "put", "done/")
    write(mount.path, {"f": b"1"})
    wait_until(mount.calls)
    address = store.root
    store.stop()
    address.mkdir()
    mount.heal()
    assert stagefs("sync", mount.path, "--timeout", 20).returncode == 3
    assert read(mount.path) == {"f": b"1"}
    address.rmdir()
    store.start()
    mount.sync()


@on_dir
def test_a_writer_that_wakes_after_a_takeover_moves_nothing(new_mount, store):
    faulty = new_mount("lease=1", faulty=True).start()
    faulty.sync()
    faulty.inject("stall", "stat", "late")
    write(faulty.path, {"late": b"first writer"})
    wait_until(faulty.calls)
    second = new_mount("takeover").start()
    write(second.path, {"late": b"second"})
    second.sync()
    faulty.heal()
    wait_until(lambda: faulty.status()["role"] == "fenced")
    assert published(store) == {"late": b"second"}


@pytest.mark.only("dir")
def test_a_parked_file_counts_as_unpublished_after_a_takeover(disk, new_mount, store, tmp_path):
    disk(store.root, "8M")
    first, second = new_mount().start(), new_mount("takeover")
    write(first.path, {"big": b"1" * 9 * MIB})
    assert stagefs("unmount", first.path).returncode == 75
    write(second.start().path, {"other": b"2"})
    second.stop()
    assert stagefs("sync", first.start().path).returncode == 3
    assert stagefs("salvage", first.path, tmp_path / "out").returncode == 0
    assert read(tmp_path / "out") == {"big": b"1" * 9 * MIB}


@pytest.mark.stores("s3")
def test_a_directory_stays_without_its_files_unless_a_file_takes_its_name(new_mount, store):
    mount = new_mount("refresh=0").start()
    write(mount.path, {"emptied/deep/f": b"1", "replaced/deep/f": b"2"})
    mount.stop()
    for key in published(store):
        store.delete(key)
    store.put("replaced", b"theirs")
    assert read(mount.start().path) == {"replaced": b"theirs"}
    mount.sync()
    store.put("emptied/deep/new", b"3")
    assert read(mount.cold().path) == {"replaced": b"theirs", "emptied/deep/new": b"3"}
    assert "/emptied\n" not in stagefs("log", mount.path, "--op", "outside-delete").stdout


@pytest.mark.only("dir")
@pytest.mark.parametrize("work", ["list", "link", "move"])
def test_a_disk_that_is_back_just_in_time_for_the_check_has_lost_nothing(new_mount, store, work):
    mount = new_mount(f"refresh={0 if work == 'list' else 3600}", faulty=True).start()
    write(mount.path, {"d/f": b"1" * MIB})
    os.chmod(mount.path / "d/f", 0o600)
    inode = (mount.cold().path / "d/f").stat().st_ino
    mount.sync()
    if work != "list":
        mount.inject("stall", "stat" if work == "move" else "get", "d/f")
        (os.rename if work == "move" else os.link)(mount.path / "d/f", mount.path / "d/g")
        wait_until(mount.calls)
    store.stop()
    mount.inject("stall", "stat", ".stagefs/")
    with subprocess.Popen(["ls", "-R", mount.path], stdout=subprocess.DEVNULL):
        wait_until(mount.calls)
        store.start()
        mount.heal()
    mount.sync()
    names = {"list": ["d/f"], "link": ["d/f", "d/g"], "move": ["d/g"]}[work]
    assert read(mount.cold().path) == published(store) == dict.fromkeys(names, b"1" * MIB)
    found = (mount.path / names[-1]).stat()
    assert (found.st_ino, found.st_mode) == (inode, 0o100600)


@pytest.mark.stores("dir")
def test_a_listing_that_the_server_cuts_short_passes_for_no_directory(new_mount, tmp_path):
    files = {str(i): b"x" for i in range(30)}
    with contextlib.closing(servers.PureFtpd(tmp_path / "server", limitrecursion="20:5")) as server:
        for name, data in files.items():
            server.put(f"found/{name}", data)
        mount = new_mount("refresh=0", on=server).start()
        assert errno_of(os.listdir, mount.path / "found") == errno.EIO
        assert "LimitRecursion" in mount.said()
        write(mount.path / "ours", files)
        mount.sync()
        assert read(mount.path / "ours") == read(mount.cold().path / "ours") == files
        mount.stop()


@pytest.mark.stores("dir")
@pytest.mark.parametrize("ours", ["touch", "delete"])
def test_an_edit_of_a_file_that_was_found_during_a_commit_is_kept(new_mount, store, ours):
    mount = new_mount("refresh=1", faulty=True).start()
    path, theirs = mount.path / "f", b"theirs" * MIB
    write(mount.path, {"f": b"ours", "slow": b"1"})
    mount.sync()
    mount.inject("stall", "put", "stage/")
    write(mount.path, {"slow": b"2"})
    if ours == "delete":
        os.unlink(path)
    else:
        os.utime(path, (1000, 1000))
    wait_until(mount.calls)
    if ours == "delete":
        os.unlink(store.root / "f")
        store.put("sign", b"")
        wait_until((mount.path / "sign").exists)
    store.put("f", theirs)
    wait_until(lambda: path.exists() and path.stat().st_size == len(theirs))
    with open(path, "ab") as file:
        file.write(b"more")
    mount.heal()
    stagefs("sync", mount.path)
    assert not mount.notices("lost")
    assert store.get("f") == read(mount.cold().path)["f"] == theirs + b"more"


@pytest.mark.stores("s3")
@pytest.mark.parametrize("name", ["f", "new"])
def test_a_file_that_is_found_while_its_directory_moves_goes_along(new_mount, store, name):
    mount = new_mount("refresh=1", faulty=True).start()
    path, theirs = mount.path / "e" / name, b"theirs" * MIB
    write(mount.path, {"d/f": b"ours"})
    mount.sync()
    mount.inject("stall", "put", "stage/")
    write(mount.path, {"slow": b"1"})
    os.rename(mount.path / "d", mount.path / "e")
    wait_until(mount.calls)
    store.put(f"d/{name}", theirs)
    wait_until(lambda: path.exists() and path.stat().st_size == len(theirs))
    with open(path, "ab") as file:
        file.write(b"more")
    mount.heal()
    mount.sync()
    files = {"slow": b"1", "e/f": b"ours", f"e/{name}": theirs + b"more"}
    assert published(store) == read(mount.cold().path) == files
    assert not (mount.path / "d").exists()
