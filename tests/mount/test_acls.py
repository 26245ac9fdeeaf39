"""POSIX ACLs: the same rules as on a local disk, on every way that makes or copies an inode."""

import contextlib
import copy
import errno
import json
import os
import random
import shutil
import sqlite3
import stat
import subprocess
from pathlib import Path

import pytest

from acls import ACCESS, ANNA, BEN, DEFAULT, GUESTS, SAMPLES, STAFF, encode
from mounts import errno_of, stagefs, wait_until, walk, write
from users import AS_ANNA, AS_BEN, AS_COLLEAGUE, AS_OWNING_GROUP, ROOT
from users import acting, permissions, random_acl

pytestmark = [pytest.mark.stores("dir"), pytest.mark.usefixtures("root")]

FOR_ANNA = encode(f"u::6,u:{ANNA}:6,g::0,m::6,o::0")
NOT_FOR_BEN = encode(f"u::6,u:{BEN}:0,g::4,m::4,o::4")
TEAM = encode(f"u::7,u:{ANNA}:7,g::0,m::7,o::0")


def may_read(who, top, name):
    with acting(who, top):
        error = errno_of(lambda: os.close(os.open(name, os.O_RDONLY)))
    assert error in (0, errno.EACCES)
    return not error


def is_for_anna_alone(top, name):
    return [may_read(who, top, name) for who in (AS_ANNA, AS_BEN, AS_OWNING_GROUP)] == [1, 0, 0]


def describe(top):
    return {str(path.relative_to(top)): permissions(path) for path in [top, *walk(top)]}


def shell(script, where):
    subprocess.run(["sh", "-ec", script], cwd=where, check=True)


def succeed(*words, **more):
    done = stagefs(*words, **more)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def shared(new_mount):
    """Its kernel keeps what it is told for a quarter of an hour."""
    return new_mount("allow_other", "refresh=1h").start()


def play(top, seed):
    """Does one random call as a random user, and returns its outcome."""
    dice = random.Random(seed)
    path, other = (Path(*dice.choices("abc", k=dice.choice([1, 1, 2, 2, 3]))) for _ in range(2))
    mode, name = dice.randrange(0o10000) | dice.choice([0, 0o777]), dice.choice([ACCESS, DEFAULT])
    call = dice.choice(
        [
            *[lambda: os.setxattr(path, name, random_acl(dice))] * 5,
            *[lambda: os.mkdir(path, mode), lambda: os.chmod(path, mode)] * 2,
            *[lambda: [os.access(path, want, effective_ids=True) for want in range(8)]] * 3,
            lambda: os.close(os.open(path, os.O_CREAT | os.O_EXCL, mode)),
            lambda: os.mknod(path, dice.choice([stat.S_IFIFO, stat.S_IFREG]) | mode),
            lambda: os.symlink("nowhere", path),
            lambda: os.chown(path, dice.choice([-1, ANNA, BEN]), dice.choice([STAFF, GUESTS, 0])),
            lambda: os.removexattr(path, name),
            lambda: os.getxattr(path, name),
            lambda: os.rename(path, other),
            lambda: os.rmdir(path) if path.is_dir() else os.unlink(path),
        ]
    )
    who = dice.choice([ROOT, ROOT, AS_ANNA, AS_ANNA, AS_BEN, AS_COLLEAGUE])
    with acting(who, top, dice.choice([0, 0o022, 0o077])):
        try:
            return call()
        except OSError as error:
            return errno.errorcode[error.errno]


def test_several_users_get_the_same_results_as_on_ext4(disk, shared, tmp_path):
    local = tmp_path / "ext4"
    disk(local, "8M")
    (local / "lost+found").rmdir()
    for round_number in range(6):
        tops = [top / str(round_number) for top in (shared.path, local)]
        for top in tops:
            top.mkdir()
            top.chmod(0o777)
        for seed in range(round_number * 250, (round_number + 1) * 250):
            assert play(tops[0], seed) == play(tops[1], seed), seed
            if seed % 25 == 24:
                assert describe(tops[0]) == describe(tops[1]), seed
    assert describe(shared.cold().path) == describe(local)


def test_setgid_goes_unless_the_caller_is_in_the_group(shared):
    path = shared.path / "f"
    path.touch()
    callers = [(ROOT, True), (AS_COLLEAGUE, True), (AS_ANNA, True), (AS_BEN, False)]
    for who, stays in callers:
        os.chown(path, who[0], STAFF)
        path.chmod(0o2755)
        with acting(who, shared.path):
            os.setxattr("f", ACCESS, TEAM)
        assert stat.S_IMODE(path.stat().st_mode) == (0o2770 if stays else 0o770), who


def test_only_a_change_moves_the_ctime_and_is_an_event(shared):
    path = shared.path / "d"
    path.mkdir(0o755)
    for name, acl, changes in [
        (ACCESS, encode("u::7,g::5,o::5"), False),
        (ACCESS, None, False),
        (DEFAULT, None, False),
        (ACCESS, encode("u::7,g::5,o::0"), True),
        (ACCESS, TEAM, True),
        (ACCESS, TEAM, False),
        (DEFAULT, TEAM, True),
        (ACCESS, None, True),
    ]:
        before = path.stat()
        os.setxattr(path, name, acl) if acl else os.removexattr(path, name)
        assert (path.stat().st_ctime_ns != before.st_ctime_ns) == changes
        assert path.stat().st_mtime_ns == before.st_mtime_ns
    events = map(json.loads, succeed("log", path, "--json").splitlines())
    assert [(event["op"], event.get("detail")) for event in events][1:] == [
        ("chmod", "0750"),
        ("setxattr", ACCESS),
        ("chmod", "0770"),
        ("setxattr", DEFAULT),
        ("removexattr", ACCESS),
    ]


@pytest.fixture
def sample(tmp_path):
    """A local tree, of which one part has ACLs and one has none."""
    top = tmp_path / "sample"
    write(top, {"team/pay": b"1", "team/plain": b"2", "open/news": b"3", "open/plain": b"4"})
    os.setxattr(top / "team/pay", ACCESS, FOR_ANNA)
    os.setxattr(top / "open/news", ACCESS, NOT_FOR_BEN)
    os.setxattr(top / "team", ACCESS, encode(SAMPLES[-1]))
    os.setxattr(top / "team", DEFAULT, encode(SAMPLES[-2]))
    return top


def test_copies_keep_their_acls_and_new_parents_inherit(shared, new_mount, store, sample):
    top, expected = shared.path / "top", describe(sample)
    top.mkdir()
    os.setxattr(top, DEFAULT, TEAM)
    (top / "inherited").mkdir()
    shell(
        f"""rsync -aAX {sample}/ rsync; cp -a {sample} cp
            mkdir tar; tar --acls -C {sample} -cf - . | tar --acls -C tar -xpf -; setfacl -k tar
            cp -r {sample} {shared.path}/setfacl; mv {shared.path}/setfacl .
            cd setfacl; (cd {sample}; getfacl -R .) | setfacl --restore=-""",
        top,
    )
    # tar leaves inherited ACLs where the archive has none, on any filesystem.
    for name in ("team", "team/pay", "open/news"):
        assert permissions(top / "tar" / name) == expected[name]
    other = new_mount(on=copy.copy(store).fresh()).start()
    succeed("promote", sample, other.path / "sample")
    succeed("promote", other.path / "sample", top / "for-promote/copy")
    batch = [{"op": "mkdir", "path": "for-apply"}, {"op": "copy", "from": "cp", "to": "apply"}]
    succeed("apply", top, input="\n".join(map(json.dumps, batch)))
    succeed("snapshot", "create", top, "s")
    succeed("restore", top / "cp", "--at", "s", "--to", top / "for-restore/copy")
    succeed("run", top, "--", "sh", "-c", "mkdir for-run; cp -a cp run; echo 5 >cp/team/pay")
    copies = ["rsync", "cp", "setfacl", "for-promote/copy", "apply", "for-restore/copy", "run"]
    for _ in ("warm", "cold"):
        for name in [*copies, "../.stagefs/snapshots/s/top/cp"]:
            assert describe(top / name) == expected, name
        for name in ("for-promote", "for-apply", "for-restore", "for-run"):
            assert permissions(top / name) == permissions(top / "inherited"), name
        assert is_for_anna_alone(top / "rsync/team", "pay")
        shared.cold()


def test_the_kernel_hears_of_acls_that_change_behind_it(shared, new_mount):
    """The mode stays as it is throughout."""
    write(shared.path, {"d/f": b"1"})
    succeed("snapshot", "create", shared.path, "before")
    follower = new_mount("ro", "allow_other", "refresh=0.2").start()

    def ben_reads():
        return [may_read(AS_BEN, mount.path, name) for mount in mounts for name in names]

    mounts = [shared, follower]
    for names in (["d/f"], ["d"], ["."]):
        assert all(ben_reads())
        succeed("run", shared.path, "--", "setfacl", "-m", f"u:{BEN}:-", *names)
        assert not ben_reads()[0]
        wait_until(lambda: not any(ben_reads()))
    assert succeed("diff", shared.path, "before", "now") == "metadata  /d\nmetadata  /d/f\n"
    succeed("restore", shared.path, "--at", "before")
    names = ["d/f", "d", "."]
    assert all(ben_reads()[:3])
    wait_until(lambda: all(ben_reads()))


def test_a_commit_that_removes_an_acl_never_shows_the_mask_to_the_group(shared, new_mount):
    """The kernel asks for the mode and for the ACL separately, and a commit may come between."""
    shell("umask 077; echo 1 >f; mkdir d", shared.path)
    shared.sync()
    follower = new_mount("ro", "allow_other", "refresh=0.05").start()
    script = "until [ -r f ] || [ -r d ]; do :; done"
    as_group = dict(user=AS_OWNING_GROUP[0], group=AS_OWNING_GROUP[1], extra_groups=[])
    with contextlib.ExitStack() as exits:
        triers = []
        for mount in (shared, follower):
            trier = subprocess.Popen(["sh", "-c", script], cwd=mount.path, **as_group)
            triers.append(exits.enter_context(trier))
            exits.callback(trier.kill)
        for change in [f"-mu:{ANNA}:rwx", "-b"] * 5:
            succeed("run", shared.path, "--", "setfacl", change, "f", "d")
        assert [trier.poll() for trier in triers] == [None, None]
    assert errno_of(os.getxattr, shared.path / "f", ACCESS) == errno.ENODATA
    wait_until(lambda: errno_of(os.getxattr, follower.path / "d", ACCESS) == errno.ENODATA)


def test_a_followers_replaced_file_keeps_its_acl(shared, new_mount):
    write(shared.path, {"f": b"1"})
    os.setxattr(shared.path / "f", ACCESS, FOR_ANNA)
    shared.sync()
    follower = new_mount("ro", "allow_other", "refresh=0.2").start()
    with open(follower.path / "f") as old:
        write(shared.path, {"f": b"22"})
        wait_until(lambda: (follower.path / "f").stat().st_size == 2)
        assert is_for_anna_alone("/", f"/proc/self/fd/{old.fileno()}")


@pytest.mark.parametrize(
    "inside,outside,status",
    [
        ("note", "admit", 0),
        ("admit", "note", 0),
        ("shut_out", "admit", 3),
        ("chmod", "shut_out", 3),
        ("shut_out", "chmod", 3),
        ("note", "note", 3),
    ],
)
def test_a_commit_never_mixes_two_sides_permissions(shared, inside, outside, status):
    changes = {
        "note": lambda path: os.setxattr(path, "user.note", bytes(path)),
        "admit": lambda path: os.setxattr(path, ACCESS, TEAM),
        "shut_out": lambda path: os.setxattr(path, ACCESS, encode(SAMPLES[3])),
        "chmod": lambda path: path.chmod(0o775),
    }
    folder = shared.path / "d"
    folder.mkdir(0o755)
    clone = Path(succeed("tx", "begin", folder).strip())
    changes[inside](clone)
    changes[outside](folder)
    before = permissions(folder)
    assert stagefs("tx", "commit", clone).returncode == status
    if status:
        assert permissions(folder) == before
    else:
        assert is_for_anna_alone(shared.path, "d") and "user.note" in os.listxattr(folder)


@pytest.mark.stores("dir", "s3")
def test_what_others_put_on_the_store_is_no_more_open(new_mount, store):
    store.put("team/earlier", b"0")
    mount = new_mount("allow_other", "refresh=0.2").start()
    top = mount.path
    os.setxattr(top / "team", DEFAULT, TEAM)
    write(top, {"changed": b"1", "both": b"2"})
    for name in ("changed", "both"):
        os.setxattr(top / name, ACCESS, FOR_ANNA)
    mount.sync()
    with open(top / "both", "wb") as file:
        file.write(b"ours")
        store.put("both", b"theirs")
    assert stagefs("sync", top).returncode == 3
    orphan = "gone.conflict-20240102T030405Z-1"
    for key in ("changed", "team/new/file", orphan):
        store.put(key, b"theirs")
    wait_until(lambda: (top / "team/new/file").exists() and len(os.listdir(top)) == 5)
    wait_until(lambda: (top / "changed").stat().st_size == 6)
    (conflict,) = top.glob("both.conflict-*")
    for _ in ("warm", "cold"):
        for name in ("changed", conflict.name, "team/new", "team/new/file"):
            assert is_for_anna_alone(top, name), name
        assert os.getxattr(top / "team/new", DEFAULT) == TEAM
        assert permissions(top / "team/earlier") == ("0o100644", 0, 0, {})
        assert permissions(top / orphan) == ("0o100600", 0, 0, {})
        mount.cold()


@pytest.mark.only("dir")
def test_found_files_have_the_owner_and_the_secrecy_of_the_store(new_mount, store):
    def put(name, mode, uid, gid):
        draft = store.root.with_suffix(".draft")
        draft.write_bytes(b"theirs")
        os.chown(draft, uid, gid)
        draft.chmod(mode)
        draft.rename(store.root / name)

    top = new_mount("refresh=0.2").start().path
    write(top, {"closed": b"1"})
    succeed("sync", top)
    files = {"closed": (0o600, ANNA, 0), "shared": (0o640, ANNA, STAFF), "sealed": (0, 0, 0)}
    for name, facts in files.items():
        put(name, *facts)
    wait_until(lambda: [path.stat().st_size for path in top.iterdir()] == [6, 6, 6])
    for name, (mode, uid, gid) in files.items():
        assert permissions(top / name) == (oct(stat.S_IFREG | mode), uid, gid, {})


@pytest.mark.only("dir")
def test_a_copy_of_the_store_has_the_acls(shared, store):
    """A found file that was never read counts as changed there."""
    store.put("found", b"1")
    shared.cold()
    write(shared.path, {"written": b"2"})
    for name in ("found", "written"):
        os.setxattr(shared.path / name, ACCESS, FOR_ANNA)
    shared.stop()
    shared.forget()
    old = store.root.rename(store.root.with_suffix(".old"))
    shutil.copytree(old, store.root, copy_function=shutil.copyfile)
    os.utime(store.root / "found", (1000, 1000))
    shared.start("refresh=0.2")
    wait_until(lambda: (shared.path / "found").stat().st_mtime == 1000)
    assert all(is_for_anna_alone(shared.path, name) for name in ("found", "written"))


@pytest.fixture
def disk_without_acls(tmp_path):
    path = tmp_path / "ramfs"
    path.mkdir()
    subprocess.run(["mount", "-t", "ramfs", "none", path], check=True)
    yield path
    subprocess.run(["umount", path], check=True)


def test_a_salvaged_copy_admits_nobody_new(new_mount, disk_without_acls, tmp_path):
    mount = new_mount("allow_other", faulty=True).start()
    mount.inject("refuse", "rename", "parked")
    acls = {f"parked-{seed}": random_acl(random.Random(seed)) for seed in range(40)}
    acls["parked-public"] = encode(f"u::6,u:{ANNA}:6,g::4,m::6,o::4")
    for name, acl in acls.items():
        write(mount.path, {name: b"1"})
        os.chown(mount.path / name, 0, 0 if name.endswith("0") else STAFF)
        os.setxattr(mount.path / name, ACCESS, acl)
    assert stagefs("sync", mount.path).returncode == 1
    for target in (tmp_path / "out", disk_without_acls):
        succeed("salvage", mount.path, target)
    assert all(permissions(tmp_path / "out" / n) == permissions(mount.path / n) for n in acls)

    def rights(who, top):
        with acting(who, top):
            return {(n, r) for n in acls for r in (1, 2, 4) if os.access(n, r, effective_ids=True)}

    for who in (AS_ANNA, AS_BEN, AS_COLLEAGUE, AS_OWNING_GROUP, (BEN, 0, []), (4003, 0, [STAFF])):
        assert {("parked-public", 4)} <= rights(who, disk_without_acls) <= rights(who, mount.path)


MALFORMED = [
    b"",
    TEAM[:4],
    TEAM[:-1],
    TEAM[:-8],
    b"\3" + TEAM[1:],
    TEAM.replace(b"\x10\0\7", b"\x30\0\7"),
    encode("o::7,u::7,g::7"),
    encode("u::7,g::7,g::7,o::7"),
    encode("u::7,g::15,m::7,o::7"),
    encode(f"u::7,u:{BEN}:7,g::7,o::7"),
    encode(f"u::7,u:{2**32 - 1}:7,g::7,m::7,o::7"),
]


def test_a_malformed_acl_from_the_store_admits_only_the_owner(shared):
    for number in range(len(MALFORMED)):
        (shared.path / str(number)).mkdir()
        (shared.path / str(number)).chmod(0o777)
    inodes = [(shared.path / str(number)).stat().st_ino for number in range(len(MALFORMED))]
    shared.stop()
    with contextlib.closing(sqlite3.connect(shared.state / "journal.db")) as journal, journal:
        for ino, acl in zip(inodes, MALFORMED):
            for name in (ACCESS, DEFAULT):
                journal.execute("INSERT INTO xattrs VALUES (?, ?, ?)", (ino, name, acl))
    for folder in shared.start().path.iterdir():
        os.utime(folder)  # so that a record carries them
    for folder in shared.cold().path.iterdir():
        for who in (AS_BEN, AS_OWNING_GROUP):
            assert not may_read(who, shared.path, folder.name), folder
        (folder / "new").touch()
        assert stat.S_IMODE((folder / "new").stat().st_mode) == 0o600
    shell("setfacl -b 0; chmod 755 0", shared.path)
    assert may_read(AS_BEN, shared.path, "0")
