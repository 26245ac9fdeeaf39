"""A real volume beside its model."""

import contextlib
import itertools
import os
import threading
import time
from dataclasses import dataclass, field

from mounts import Mount, errno_of, published, stagefs

from .checks import Broken, check_direct_reader, observe, require, require_same
from .modes import check_store_modes
from .tree import DIRECTORY, Node, files_of, find, remove, view_of, walk

PATIENCE = 60  # seconds for what must happen by itself
LONGEST_WAIT_FOR_TROUBLE = 3
HANG = 240


@dataclass
class Model:
    tree: Node = field(default_factory=lambda: Node(DIRECTORY, 0o755))
    clones: dict = field(default_factory=dict)  # open transactions, by the run's name for them


def eventually(check):
    """Repeats a check until it holds. A tree that changes meanwhile may also give OSError."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(Broken, OSError):
            return check()
        time.sleep(0.05)
    return check()


def _timer(seconds, function):
    timer = threading.Timer(seconds, function)
    timer.start()
    return timer


def _stop(timer):
    if timer:
        timer.cancel()
        timer.join()


class World:
    def __init__(self, store, work):
        self.store, self.work, self.options = store, work, ["refresh=0.3", "lease=0.5"]
        self.mounts, self.numbers = [], itertools.count(1)
        self.mount = self.follower = None
        self.reads_everything = True  # after each step; if not, content stays uncached

        self.model = Model()
        self.history = [{}]  # the views since the store last had everything
        self.commits = []  # the number and the view of each commit that was seen to be done
        self.snapshots = {}  # views by name
        self.destroyed = set()  # contents that an outside writer has taken from the store
        self.has_found_directories = False
        self.logged = set()  # contents that were published since the history was last pruned
        self.held = {}  # the descriptor and the node of open files, by the run's name for them
        self.clone_paths = {}
        self.answers = []  # what commands have said, and must stand by

        self.trouble = None  # "outage" or "refusal"
        self.may_have_parked = False
        self.may_doubt = False  # some request may have got no answer
        self.fatal_call = 0  # the store call of the next command that kills the daemon
        self._mender = None

    def new_mount(self, *options):
        work = self.work / f"mount-{next(self.numbers)}"
        mount = Mount(self.store, work, *self.options, *options, faulty=True)
        mount.url = self.store.url
        self.mounts.append(mount)
        return mount

    def start(self, mount, guarantee, *options):
        status = mount.try_start(*options)
        require(status is None, guarantee, f"mount exits with {status}: {mount.said()[-500:]}")
        return mount

    def locate(self, path):
        """The model's root, the path below it, and the real path. T1:a is a in transaction T1."""
        name, _, below = path.rpartition(":")
        if name:
            return self.model.clones[name].root, below, self.clone_paths[name] / below
        return self.model.tree, below, self.mount.path / below

    def node(self, path):
        name = path.rpartition(":")[0]
        return find(*self.locate(path)[:2]) if not name or name in self.model.clones else None

    def note(self):
        """Adds the present view to those that a lost machine may leave."""
        self.history.append(view_of(self.model.tree))

    def check_mount(self, guarantee, what, contents=None):
        contents = self.reads_everything if contents is None else contents
        contents = contents and self.trouble != "outage"
        expected = view_of(self.model.tree, drafts=True)
        require_same(expected, observe(self.mount.path, contents), guarantee, what)
        for path, entry in expected.items():
            links = (self.mount.path / path).lstat().st_nlink
            right = entry.kind == DIRECTORY or links == len(entry.names)
            require(right, guarantee, f"{what}: {path} counts {links} links")
        for name, clone in self.model.clones.items():
            found = observe(self.clone_paths[name], contents)
            require_same(view_of(clone.root), found, guarantee, f"{what}, in {name}")
        for name, (fd, node) in self.held.items() if contents else ():
            found = os.pread(fd, len(node.visible) + 1, 0)
            require_same({name: node.visible}, {name: found}, guarantee, f"{what}, in an open file")

    def check_store(self):
        check_direct_reader(self.store, self.history)

    def check_published(self, guarantee, what):
        """The product has said that the store has everything."""
        view = view_of(self.model.tree)
        require_same(files_of(view), published(self.store), guarantee, what)
        check_store_modes(self, view)
        self.logged |= set(files_of(view).values()) - set(files_of(self.history[0]).values())
        self.history, self.may_have_parked = [view], self.trouble == "refusal"

    def sync(self, seconds=PATIENCE):
        return stagefs("sync", self.mount.path, "--timeout", seconds)

    def settle(self):
        """Ends any trouble, and gets everything onto the store."""
        self.end_trouble()
        done = self.sync()
        require(done.returncode == 0, "G3", f"sync exits with {done.returncode}: {done.stderr}")
        self.check_published("G3", "after sync, the store differs")
        self.commits.append((self.mount.status()["commit"], self.history[0]))
        if self.follower:
            what = "the follower does not catch up"
            eventually(
                lambda: require_same(self.history[0], observe(self.follower.path), "G9", what)
            )

    def _mend(self):
        self.store.start()
        self.mount.heal()

    def end_trouble(self):
        _stop(self._mender)
        if self.trouble:
            self._mend()
        self.trouble = None

    @contextlib.contextmanager
    def watched(self):
        """Trouble ends when a step waits for it, and a step that hangs is set free by a kill."""
        self._mender = self.trouble and _timer(LONGEST_WAIT_FOR_TROUBLE, self._mend)
        watchdog = _timer(HANG, self._kill_daemons)
        try:
            yield
        finally:
            _stop(self._mender)
            _stop(watchdog)

    def _kill_daemons(self):
        for mount in self.mounts:
            if mount.daemon:
                mount.daemon.kill()

    def close_file(self, handle):
        fd, node = self.held.pop(handle)
        node.is_held = False
        os.close(fd)
        node.seal()

    def close_files(self):
        while self.held:
            self.close_file(min(self.held))
            self.note()

    def kill(self):
        """Kills the writer. Returns the drafts that were interrupted, by path."""
        self.may_doubt = True
        self.mount.daemon.kill()
        self.mount.daemon.wait()
        self._drop_descriptors()
        self.mount.kill()
        self.mount.heal()
        drafts = {p: node.draft for p, node in walk(self.model.tree) if node.draft is not None}
        for path in drafts:
            find(self.model.tree, path).draft = None
            if find(self.model.tree, path).data is None:
                remove(self.model.tree, path)
        return drafts

    def _drop_descriptors(self):
        while self.held:
            fd, node = self.held.popitem()[1]
            node.is_held = False
            errno_of(os.close, fd)

    def move_to_new_machine(self, *options):
        """Goes on with a mount that has nothing but the store."""
        self.model.clones, self.clone_paths, self.answers = {}, {}, []
        self.mount = self.start(self.new_mount(), "G7", *options)

    @contextlib.contextmanager
    def visitor(self, *options):
        """A new follower, with nothing in its cache."""
        mount = self.start(self.new_mount("ro", "refresh=3600", *options), "G9")
        yield mount
        mount.kill()

    def drop_follower(self):
        if self.follower:
            self.follower.kill()
        self.follower = None

    def close(self):
        self.store.start()
        if self.mount:
            self.mount.heal()
        self._drop_descriptors()
        with contextlib.ExitStack() as exits:
            for mount in self.mounts:
                exits.callback(mount.close)
