"""Seeded random operations, on a mount and on a local directory, must have the same results."""

import ctypes
import errno
import os
import random
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

import acls
from mounts import EXCHANGE, MIB, NOREPLACE, errno_of, hidden, published, read, renameat2, walk

NAMES = ["a", "b", "c", "d e", "_SUCCESS"]
SIZES = [0, 1, 700, 5000, 70_000, 300_000, MIB + 17]


def describe(root):
    def facts(path):
        info = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(info.st_mode) else None
        target = os.readlink(path) if stat.S_ISLNK(info.st_mode) else None
        notes = {} if target else {name: os.getxattr(path, name) for name in os.listxattr(path)}
        links = None if stat.S_ISDIR(info.st_mode) else info.st_nlink
        return info.st_mode, links, content, target, notes

    return {str(path.relative_to(root)): facts(path) for path in walk(root)}


def stamps(root):
    return {path: (path.lstat().st_ino, path.lstat().st_mtime_ns) for path in walk(root)}


def punch(fd, offset, size):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.fallocate(fd, 3, ctypes.c_long(offset), ctypes.c_long(size + 1)):
        raise OSError(ctypes.get_errno(), "fallocate")


class Player:
    """Two players with one seed do the same, as long as their trees are the same."""

    def __init__(self, root, seed):
        self.root, self.random, self.open = root, random.Random(seed), []

    def path(self):
        depth = self.random.choice([1, 1, 2, 2, 3])
        return self.root.joinpath(*self.random.choices(NAMES, k=depth))

    def data(self):
        return self.random.randbytes(self.random.choice(SIZES))

    def offset(self):
        return self.random.randrange(self.random.choice(SIZES) + 1)

    def keep_open(self):
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | self.random.choice([0, 0, os.O_TRUNC])
        self.open.append(os.open(self.path(), flags))
        if len(self.open) > 3:
            os.close(self.open.pop(0))

    def with_file(self, action):
        if self.open:
            return action(self.random.choice(self.open))

    def write(self, mode):
        with open(self.path(), mode) as file:
            file.write(self.data())

    def clone(self):
        with open(self.path(), "rb") as source, open(self.path(), "xb") as target:
            while os.copy_file_range(source.fileno(), target.fileno(), 1 << 30):
                pass

    def set_acl(self):
        path, name = self.path(), self.random.choice([acls.ACCESS, acls.DEFAULT])
        rules = self.random.choice([None, *acls.SAMPLES])
        os.setxattr(path, name, acls.encode(rules)) if rules else os.removexattr(path, name)

    def uncached_read(self, fd):
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        return os.pread(fd, 2 * MIB, self.offset())

    def play(self):
        path, offset, with_file = self.path, self.offset, self.with_file
        action = self.random.choice(
            [
                *[lambda: self.write("wb"), lambda: os.mkdir(path())] * 3,
                *[lambda: os.rename(path(), path()), self.keep_open] * 3,
                *[lambda: with_file(lambda fd: os.pwrite(fd, self.data(), offset()))] * 3,
                *[lambda: renameat2(path(), path(), EXCHANGE), lambda: os.unlink(path())] * 2,
                *[lambda: with_file(self.uncached_read), lambda: os.rmdir(path())] * 2,
                lambda: self.write("ab"),
                self.clone,
                *[self.set_acl] * 3,
                lambda: renameat2(path(), path(), NOREPLACE),
                lambda: os.link(path(), path(), follow_symlinks=False),
                lambda: os.symlink("no/where", path()),
                lambda: os.truncate(path(), offset()),
                lambda: os.chmod(path(), self.random.choice([0o700, 0o755])),
                lambda: os.utime(path(), ns=(1, self.random.randrange(10**18))),
                lambda: os.setxattr(path(), "user.note", self.data()[:50]),
                lambda: with_file(os.fsync),
                lambda: with_file(lambda fd: os.ftruncate(fd, offset())),
                lambda: with_file(lambda fd: punch(fd, offset(), offset())),
            ]
        )
        try:
            return action()
        except OSError as error:
            return errno.errorcode[error.errno]

    def settle(self):
        for fd in self.open:
            os.fsync(fd)

    def close(self):
        while self.open:
            errno_of(os.close, self.open.pop())


def play_both(mount, folder, local, seed, rounds, compare):
    local.mkdir()
    ours, theirs = Player(folder, seed), Player(local, seed)
    try:
        for turn in range(rounds):
            for _ in range(40):
                assert ours.play() == theirs.play()
            if turn % 3 == 0:
                mount.sync()  # with files open in any state
                continue
            ours.settle()
            mount.sync()
            compare()
    finally:
        ours.close()
        theirs.close()


@pytest.mark.parametrize("seed,cache", [(1, "1G"), (3, "6M")])
def test_a_mount_behaves_like_a_local_directory(new_mount, store, tmp_path, seed, cache, turns=18):
    mount, local = new_mount(f"cache_size={cache}", "refresh=0.4").start(), tmp_path / "local"

    def compare():
        assert describe(mount.path) == describe(local)
        assert published(store) == read(local)

    play_both(mount, mount.path, local, seed, turns, compare)
    before = stamps(mount.path)
    assert mount.status()["notices"] == []
    mount.cold()
    compare()
    assert stamps(mount.path) == before
    mount.stop()
    assert hidden(store, "stage") + hidden(store, "attic") == []


@pytest.mark.everywhere
def test_every_kind_of_store_gives_such_a_mount(new_mount, store, kind, tmp_path):
    # The other kinds share most of their code with these. SeaweedFS has waits of 20 s.
    turns = 18 if kind in ("sftp", "webdav", "azure", "garage") else 6 if kind == "seaweedfs" else 9
    test_a_mount_behaves_like_a_local_directory(new_mount, store, tmp_path, 2, "4M", turns)


@pytest.mark.concurrent
def test_several_programs_at_once(new_mount, store, tmp_path):
    mount = new_mount("cache_size=8M", "refresh=0.4").start()
    (tmp_path / "local").mkdir()

    def work(seed):
        folder, local = mount.path / str(seed), tmp_path / "local" / str(seed)
        folder.mkdir()

        def compare():
            assert describe(folder) == describe(local)

        play_both(mount, folder, local, seed, 8, compare)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(10, 14)))
    mount.sync()
    assert published(store) == read(tmp_path / "local")
    assert mount.status()["notices"] == []
    assert describe(mount.cold().path) == describe(tmp_path / "local")
