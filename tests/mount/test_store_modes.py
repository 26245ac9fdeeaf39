"""Nothing on a store is more open than on the mount."""

import contextlib
import itertools
import os
import shutil
import stat
import subprocess

import pytest

import acls
from acls import ANNA, BEN, GUESTS, STAFF
from mounts import EXCHANGE, published, read, renameat2, stagefs, wait_until, walk, write
from servers_cloud import Sshd

on_dir = pytest.mark.only("dir")
mirroring = pytest.mark.only("dir", "sftp")


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


def modes(root):
    paths = (path for path in walk(root) if ".stagefs" not in path.parts)
    return {str(path.relative_to(root)): mode(path) for path in paths}


def access(path):
    return mode(path), path.stat().st_uid, path.stat().st_gid


def make(root, names):
    """A name that ends in a slash is a directory. A file holds its own name."""
    for name, bits in names.items():
        (root / name).mkdir() if name.endswith("/") else (root / name).write_text(name)
    for name, bits in reversed(names.items()):
        (root / name).chmod(bits)


def open_contents(root):
    """What others can read there, by the modes alone."""
    found = set()
    for path in root.iterdir():
        if path.is_dir() and mode(path) & 0o011:
            found |= open_contents(path)
        elif path.is_file() and mode(path) & 0o044:
            found.add(path.read_bytes())
    return found


def can_read(path, uid, gid):
    """Starts in the directory, since those above it belong to the test runner."""
    done = subprocess.run(
        ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "cat", path.name],
        cwd=path.parent,
        capture_output=True,
    )
    return done.returncode == 0


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


@mirroring
def test_the_store_follows_the_mount(root, new_mount, store, umask, kind):
    umask(0 if kind == "dir" else 0o022)
    mount = new_mount("keep=1d").start()
    names = {"home/": 0o700, "home/diary": 0o644, "home/old": 0o644, "open/": 0o755}
    names |= {"key": 0o600, "readme": 0o644, "tool": 0o6755, "drop/": 0o1777}
    make(mount.path, names | {"none": 0, "locked/": 0o500, "locked/in": 0o400})
    os.link(mount.path / "home/diary", mount.path / "open/link")
    mount.sync()
    expected = {name.rstrip("/"): bits for name, bits in names.items()} | {"tool": 0o755}
    expected |= {"none": 0o600, "locked": 0o700, "locked/in": 0o600, "open/link": 0o644}
    expected["drop"] = 0o1777 if kind == "dir" else 0o1755  # as the umask lets others write
    assert modes(store.root) == expected
    assert mode(store.root / ".stagefs") == 0o700

    inode = (mount.path / "readme").stat().st_ino
    for name, bits in {"readme": 0o600, "key": 0o644, "open": 0o711, "home": 0o755}.items():
        (mount.path / name).chmod(bits)
        expected[name] = bits
    (mount.path / "home/old").unlink()
    del expected["home/old"]
    mount.path.chmod(0o700)
    mount.sync()
    assert modes(store.root) == expected
    assert mode(store.root) == 0o700
    mount.path.chmod(0o777)
    mount.sync()
    assert mode(store.root) == 0o755, "the root gets back only what it had"
    assert b"home/old" not in open_contents(store.root)
    assert (mount.cold().path / "readme").stat().st_ino == inode
    assert mount.status()["notices"] == []


@on_dir
def test_owners_groups_and_acls(root, new_mount, store):
    os.setxattr(store.root, acls.DEFAULT, acls.encode(f"u::7,u:{BEN}:7,g::5,m::7,o::5"))
    os.chown(store.root, 0, GUESTS)
    store.root.chmod(0o2775)
    mount = new_mount(faulty=True).start()
    make(mount.path, {"staff": 0o640, "annas": 0o400, "barred": 0o644, "team/": 0o750})
    make(mount.path, {"inbox/": 0o775})
    mount.path.chmod(0o755)
    os.chown(mount.path / "staff", 0, STAFF)
    os.chown(mount.path / "annas", ANNA, STAFF)
    mount.sync()
    os.setxattr(mount.path / "barred", acls.ACCESS, acls.encode(f"u::6,u:{BEN}:0,g::4,m::4,o::4"))
    mount.sync()
    assert access(store.root / "staff") == (0o640, 0, STAFF)
    assert access(store.root / "annas") == (0o600, 0, STAFF)
    assert access(store.root / "team") == (0o2750, 0, 0)
    assert access(store.root / "inbox") == access(store.root) == (0o2775, 0, GUESTS)
    assert acls.ACCESS not in os.listxattr(store.root / "team")
    assert can_read(store.root / "staff", ANNA, STAFF)
    assert not any(can_read(store.root / name, BEN, GUESTS) for name in ["staff", "barred"])

    os.chown(mount.path / "annas", BEN, STAFF)
    os.removexattr(mount.path / "barred", acls.ACCESS)
    mount.sync()
    assert access(store.root / "annas") == (0o600, 0, STAFF)
    assert mode(store.root / "barred") == 0o644

    mount.inject("refuse", "set_owner")
    make(mount.path, {"for-staff": 0o640, "not-for-staff": 0o604})
    for name in ["for-staff", "not-for-staff"]:
        os.chown(mount.path / name, 0, STAFF)
    mount.sync()
    assert mode(store.root / "for-staff") == mode(store.root / "not-for-staff") == 0o600
    (mount.path / "annas").chmod(0o440)
    os.chown(mount.path / "annas", 0, 0)
    mount.sync()
    assert not can_read(store.root / "annas", ANNA, STAFF)


@on_dir
def test_nobody_gains_the_right_to_write_on_the_store(root, new_mount, store, umask):
    """That would go round the history and the snapshots."""
    mount = new_mount().start()
    make(mount.path, {"home/": 0o775, "home/file": 0o664, "drop/": 0o777, "later": 0o644})
    for path in walk(mount.path):
        os.chown(path, ANNA, STAFF)
    mount.sync()
    (mount.path / "later").chmod(0o666)
    write(mount.path, {"home/file": b"edited"})
    mount.sync()
    assert modes(store.root) == {"home": 0o755, "home/file": 0o644, "drop": 0o755, "later": 0o644}
    assert {path.stat().st_uid for path in walk(store.root)} == {0}


@mirroring
def test_found_files_keep_what_they_have(root, new_mount, store, kind):
    names = {"key": 0o600, "shared": 0o660, "script": 0o555, "none": 0, "later": 0o644}
    make(store.root, names | {"team/": 0o2775, "listed": 0o640, "tool": 0o644})
    owner = (ANNA, STAFF) if kind == "dir" else (store.uid, store.gid)
    for path in walk(store.root):
        os.chown(path, *owner)
        os.utime(path, (10**9, 10**9))
    acl = acls.encode(f"u::6,u:{BEN}:4,g::0,m::4,o::0")
    os.setxattr(store.root / "listed", acls.ACCESS, acl)
    mount = new_mount().start()
    assert {name: mode(mount.path / name) for name in names} == names
    (store.root / "later").chmod(0o600)
    (store.root / "tool").chmod(0o775)
    before = {path: access(path) for path in walk(store.root) if ".stagefs" not in path.parts}
    edited = ["key", "shared", "script", "later", "tool", "team/new"] + ["listed"] * (kind == "dir")
    write(mount.path, dict.fromkeys(edited, b"edited"))
    mount.sync()
    assert {path: access(path) for path in before} == before
    assert os.getxattr(store.root / "listed", acls.ACCESS) == acl
    (mount.path / "team").chmod(0o770)
    subprocess.run(["sed", "-i", "s/ed/ED/", mount.path / "shared"], check=True)
    mount.sync()
    assert access(store.root / "shared") == (0o660, *owner)
    assert access(store.root / "team") == (0o2770, *owner)


@pytest.mark.only("sftp")
def test_a_servers_group_is_not_the_mounts(mount, store):
    make(mount.path, {"file": 0o640, "barred": 0o604, "shared": 0o664, "team/": 0o750})
    mount.sync()
    assert modes(store.root) == {"file": 0o600, "barred": 0o600, "shared": 0o644, "team": 0o700}


@on_dir
def test_nothing_opens_while_old_content_is_parked(faulty, store):
    make(faulty.path, {"key": 0o600, "home/": 0o700, "home/old": 0o644})
    make(faulty.path, {"safe/": 0o700, "safe/draft": 0o644})
    faulty.sync()
    faulty.inject("refuse", "*", "home/old")
    (faulty.path / "home/old").unlink()
    (faulty.path / "home").chmod(0o755)
    assert stagefs("sync", faulty.path).returncode == 1
    assert open_contents(store.root) == set()
    faulty.heal()
    faulty.sync()
    assert mode(store.root / "home") == 0o755

    faulty.inject("refuse", "rename", "key")
    write(faulty.path, {"key": b"harmless"})
    (faulty.path / "key").chmod(0o644)
    assert stagefs("sync", faulty.path).returncode == 1
    assert open_contents(store.root) == set()
    faulty.heal()
    faulty.sync()
    assert open_contents(store.root) == {b"harmless"}

    faulty.inject("refuse", "put", "stage/", nth=1)
    write(faulty.path, {"safe/draft": b"final"})
    (faulty.path / "safe/draft").rename(faulty.path / "final")
    wait_until(lambda: store.get("final"))
    assert b"safe/draft" not in open_contents(store.root)
    faulty.sync()
    assert open_contents(store.root) == {b"harmless", b"final"}


def in_one_commit(faulty):
    """Holds up the publisher until the next fault is injected."""
    faulty.inject("stall", "put", "stage/")
    write(faulty.path, {"other": b"other"})
    wait_until(faulty.calls)


@mirroring
@pytest.mark.parametrize(
    "expose",
    [
        lambda root: (root / "home").chmod(0o755),
        lambda root: (root / "home/keys/key").rename(root / "key"),
        lambda root: (root / "home/keys").rename(root / "public/keys"),
        lambda root: renameat2(root / "home/keys", root / "public", EXCHANGE),
    ],
    ids=["opened", "moved", "carried", "exchanged"],
)
def test_a_file_that_cannot_be_closed_stays_behind_its_directory(faulty, store, expose):
    make(faulty.path, {"home/": 0o700, "home/keys/": 0o755, "home/keys/key": 0o644})
    make(faulty.path, {"public/": 0o755})
    faulty.sync()
    in_one_commit(faulty)
    (faulty.path / "home/keys/key").chmod(0o600)
    expose(faulty.path)
    faulty.inject("refuse", "set_mode", "key")
    for _ in range(2):
        assert stagefs("sync", faulty.path).returncode == 1
        assert open_contents(store.root) == {b"other"}
    faulty.heal()
    faulty.sync()
    assert modes(store.root) == modes(faulty.path)


@on_dir
def test_a_file_that_cannot_be_closed_may_leave_an_open_directory(faulty, store):
    make(faulty.path, {"home/": 0o700, "public/": 0o755, "public/key": 0o644})
    faulty.sync()
    in_one_commit(faulty)
    (faulty.path / "public/key").chmod(0o600)
    (faulty.path / "public/key").rename(faulty.path / "home/key")
    faulty.inject("refuse", "set_mode", "key")
    assert stagefs("sync", faulty.path).returncode == 1
    assert open_contents(store.root) == {b"other"}


@on_dir
def test_a_directory_opens_by_itself_once_its_file_is_closed(faulty, store):
    make(faulty.path, {"home/": 0o700, "home/key": 0o644})
    faulty.sync()
    in_one_commit(faulty)
    (faulty.path / "home/key").chmod(0o600)
    (faulty.path / "home").chmod(0o755)
    faulty.inject("refuse", "set_mode", "key", nth=1)
    faulty.sync()
    assert modes(store.root) == modes(faulty.path)


@on_dir
def test_a_directory_that_cannot_be_closed_gets_no_content(faulty, store):
    make(faulty.path, {"theirs/": 0o755})
    faulty.sync()
    faulty.inject("refuse", "set_mode", "theirs")
    (faulty.path / "theirs").chmod(0o700)
    write(faulty.path, {"theirs/secret": b"secret", "other": b"other"})
    done = stagefs("sync", faulty.path)
    assert done.returncode == 1 and "would stay readable" in done.stderr
    assert published(store) == {"other": b"other"}
    faulty.heal()
    faulty.sync()
    assert store.get("theirs/secret") == b"secret" and mode(store.root / "theirs") == 0o700

    shutil.rmtree(store.root / "theirs")
    write(faulty.path, {"theirs/next": b"next"})
    faulty.sync()
    assert open_contents(store.root) == {b"other"}


@pytest.mark.only("sftp")
def test_a_root_that_cannot_be_closed_has_its_content_closed(root, new_mount, store):
    store.put("theirs/found", b"found")
    os.chown(store.root, 0, store.gid)
    store.root.chmod(0o775)
    mount = new_mount().start()
    make(mount.path, {"old": 0o644, "theirs/old": 0o644, "d/": 0o755, "d/moved": 0o644})
    mount.sync()
    mount.path.chmod(0o700)
    make(mount.path, {"new": 0o644, "theirs/new": 0o644, "e/": 0o755, "e/in": 0o644})
    (mount.path / "d/moved").rename(mount.path / "moved")
    mount.sync()
    assert open_contents(store.root) == {b"found"}
    write(mount.cold().path, {"cold": b"cold"})
    (mount.path / "old").chmod(0o664)
    mount.sync()
    assert open_contents(store.root) == {b"found"} and published(store) == read(mount.path)
    mount.path.chmod(0o755)
    mount.sync()
    assert open_contents(store.root) == set(published(store).values())


@on_dir
def test_a_root_that_is_closed_during_a_commit_changes_no_other_mode(new_mount, store, umask):
    umask(0)
    mount = new_mount(faulty=True).start()
    make(mount.path, {"drop/": 0o1777, "readme": 0o644})
    mount.sync()
    before = modes(store.root), mode(store.root)
    mount.inject("stall", "put", "record.jsonl")
    write(mount.path, {"readme": b"edited"})
    wait_until(mount.calls)
    mount.path.chmod(0o700)
    mount.heal()
    mount.sync()
    assert (modes(store.root), mode(store.root)) == (before[0], 0o700)
    assert "cannot be closed" not in mount.said()
    mount.path.chmod(0o755)
    mount.sync()
    assert (modes(store.root), mode(store.root)) == before


@on_dir
def test_an_owner_gains_nothing_by_links_on_the_store(root, new_mount, store, tmp_path):
    stored, names = store.root / "home", ["linked", "moved", "symbolic", "read"]
    make(store.root, {"home/": 0o700} | {f"home/{name}": 0o600 for name in names})
    for path in walk(store.root):
        os.chown(path, ANNA, STAFF)
        os.utime(path, (10**9, 10**9))
    mount = new_mount("allow_other").start()
    home = mount.path / "home"
    read(home)
    mount.sync()
    make(tmp_path, {"home/": 0o700} | {f"home/{name}": 0o600 for name in names})
    for name, plant in zip(names, [os.link, os.rename, os.symlink, os.link]):
        stamp = (stored / name).stat().st_mtime_ns + (name == "read")
        write(tmp_path, {f"home/{name}": f"HOME/{name}".encode()})
        os.utime(tmp_path / "home" / name, ns=(stamp, stamp))
        (stored / name).unlink()
        plant(tmp_path / "home" / name, stored / name)
    before = {name: (access(stored / name), (stored / name).stat().st_mtime) for name in names}
    for name in names[:3]:
        (home / name).chmod(0o666)
    os.utime(home / "linked", (1, 1))
    mount.sync()
    assert before == {
        name: (access(stored / name), (stored / name).stat().st_mtime) for name in names
    }
    assert {access(path) for path in walk(tmp_path / "home")} == {(0o600, 0, 0)}
    assert "read" in os.listdir(mount.cold().path / "home")
    assert access(home / "read") == (0o600, 0, 0)


@on_dir
@pytest.mark.parametrize("action", ["refuse", "ignore"])
def test_a_store_without_modes_works(new_mount, store, action):
    mount = new_mount(faulty=True)
    mount.inject(action, "set_mode")
    make(mount.start().path, {"key": 0o600, "tool": 0o755, "home/": 0o700})
    mount.sync()
    (mount.path / "tool").chmod(0o700)
    mount.sync()
    assert published(store) == read(mount.path)
    env = {**os.environ, "STAGEFS_FAULTS": str(mount.faults)}
    said = subprocess.run([mount.program, "doctor", store.url], env=env, capture_output=True)
    assert b"the store takes none" in said.stdout
    assert "could be closed" in stagefs("doctor", store.url).stdout
    if action == "refuse":
        mount.stop()
        mount.heal()
        mount.start().sync()
        assert open_contents(store.root) == set()


@pytest.mark.only("dir", "sftp", "proftpd")
def test_an_open_volume_is_closed_once(new_mount, store):
    store.put("found", b"found")
    store.put("edited", b"")
    (store.root / "edited").chmod(0o600)
    mount = new_mount("keep=1d", faulty=True).start()
    make(mount.path, {"key": 0o600, "old": 0o600, "home/": 0o700, "home/diary": 0o644})
    (mount.path / "inbox").mkdir()
    write(mount.path, {"readme": b"readme", "edited": b"edited"})
    mount.sync()
    (mount.path / "old").unlink()
    mount.sync()
    assert open_contents(store.root) == {b"found", b"readme"}
    mount.stop()
    subprocess.run(["chmod", "-R", "go+rX", store.root], check=True)
    (store.root / "found").chmod(0o666)
    (store.root / "inbox").chmod(0o777)
    mount.inject("stall", "set_mode", "key")
    mount.start()
    wait_until(mount.calls)
    mount.kill()
    mount.heal()
    if store.url.startswith("/"):
        mount.forget()
    mount.start("takeover").sync()
    assert open_contents(store.root) == {b"found", b"readme"}
    assert mode(store.root / "found") == 0o666 and mode(store.root / ".stagefs") == 0o700
    assert mode(store.root / "inbox") == 0o777

    mount.stop()
    (store.root / ".stagefs").chmod(0o750)
    mount.inject("none", "set_mode")
    mount.start().sync()
    assert mount.calls() == []


@pytest.mark.only("proftpd")
def test_ftp_spends_nothing_on_public_files(held, store):
    held.inject("none", "set_mode")
    make(held.path, {"tool": 0o755, "open/": 0o755, "key": 0o600, "home/": 0o700})
    held.sync()
    assert len(held.calls()) == 2
    assert (mode(store.root / "key"), mode(store.root / "home")) == (0o600, 0o700)


@pytest.mark.only("ftp", "proftpd")
def test_ftp_listings_tell_modes(new_mount, store):
    store.put("key", b"")
    (store.root / "key").chmod(0o600)
    assert mode(new_mount().start().path / "key") == 0o600


CHANGES = """chmod 700 a; echo secret >a/in; mkdir -m 700 new; echo secret >new/in
    rm home/secret-old; chmod 755 home; echo open >secret-replaced; chmod 644 secret-replaced
    umask 077; echo secret >key"""


@on_dir
def test_a_successor_finishes_the_modes(new_mount, store, record_property):
    """The writer dies at each change of a mode in turn, and its state is lost."""
    mount = new_mount("connections=1", "lease=0.3", faulty=True)
    before = {"a/": 0o755, "b/": 0o755, "home/": 0o700, "home/secret-old": 0o644}
    for nth in itertools.count(1):
        store.fresh()
        make(mount.start().path, before | {"secret-replaced": 0o600})
        mount.sync()
        mount.inject("die", "set_mode", nth=nth)
        with contextlib.suppress(OSError):
            subprocess.run(["sh", "-c", CHANGES], cwd=mount.path, capture_output=True)
            renameat2(mount.path / "a", mount.path / "b", EXCHANGE)
        survived = stagefs("sync", mount.path).returncode == 0
        assert not any(b"secret" in data for data in open_contents(store.root))
        mount.kill()
        mount.heal()
        mount.forget()
        mount.start("takeover").sync()
        assert modes(store.root) == modes(mount.path)
        mount.stop()
        mount.forget()
        if survived:
            break
    assert nth > 3
    record_property("fault points", nth - 1)


@pytest.mark.only("sftp")
def test_the_account_keeps_its_own_access(root, new_mount, store):
    make(store.root, {"found": 0, "fixed/": 0o555})
    for path in walk(store.root):
        store._hand_over(path)
    mount = new_mount().start()
    make(mount.path, {"d/": 0o500, "d/f": 0, "e/": 0, "e/g": 0o400})
    (mount.path / "found").chmod(0o644)
    (mount.path / "fixed").chmod(0o755)
    write(mount.path, {"fixed/new": b"new"})
    mount.sync()
    assert open_contents(store.root) == {b"found", b"new"}
    (mount.path / "d").rename(mount.path / "e/d")
    (mount.path / "e/g").unlink()
    assert read(mount.cold().path) == {"found": b"found", "fixed/new": b"new", "e/d/f": b"d/f"}


@pytest.mark.only("sftp")
def test_a_server_that_forbids_setstat_works(serve, new_mount):
    server = serve(Sshd, sftp="-P setstat")
    mount = new_mount(on=server, faulty=True).start().hold()
    make(mount.path, {"key": 0o600, "home/": 0o700, "open/": 0o755})
    mount.stop()
    assert "takes no modes" in mount.said() and server.get("key") == b"key"
    assert [mode(server.root / name) for name in ["home", "open"]] == [0o700, 0o755]


@on_dir
def test_public_files_stay_open_and_a_report_does_not(new_mount, store, tmp_path, umask):
    umask(0o077)
    mount = new_mount().start()
    umask(0o022)
    make(mount.path, {"open/": 0o755, "open/readme": 0o644})
    mount.sync()
    assert modes(store.root) == modes(mount.path)
    assert stagefs("report", mount.path, "--output", tmp_path / "page").returncode == 0
    assert mode(tmp_path / "page") == 0o600
