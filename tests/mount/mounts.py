"""A real mount of a store, and helpers to compare trees."""

import contextlib
import contextvars
import ctypes
import json
import os
import re
import shutil
import stat
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("STAGEFS_BUILD") or ROOT / "build")
STAGEFS = BUILD / "stagefs"
MIB = 1 << 20
NOREPLACE, EXCHANGE = 1, 2
OWN_STORE = contextvars.ContextVar("the store of the running test")
SIGNS_OF_A_BUG = "Sanitizer|runtime error|CRITICAL|assertion failed"


def clean_environment():
    """Leaves out whatever could send a request elsewhere or bring other credentials."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "AZURE_", "STAGEFS_"))
        and not name.lower().endswith("_proxy")
    }


def wait_until(condition, seconds=60):
    """Rests longer after a condition that takes long, such as one that starts a program."""
    start = asked = time.monotonic()
    while not condition():
        now = time.monotonic()
        assert now - start < seconds, "the condition never came true"
        time.sleep(min(0.005 + 2 * (now - asked), 0.05))
        asked = time.monotonic()


def renameat2(old, new, flags):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(-100, os.fsencode(old), -100, os.fsencode(new), flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def errno_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return error.errno
    return 0


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def fill_disk(directory):
    with open(directory / "filler", "ab", 0) as filler:
        for size in MIB, 1024:
            while not errno_of(filler.write, bytes(size)):
                os.fsync(filler.fileno())  # which frees what the filesystem had set apart for it


def walk(root):
    for path in sorted(root.iterdir()):
        yield path
        if stat.S_ISDIR(path.lstat().st_mode):
            yield from walk(path)


def read(root):
    """The content of every regular file, by its relative path."""
    files = (path for path in walk(root) if stat.S_ISREG(path.lstat().st_mode))
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def published(store):
    return {key: store.get(key) for key in store.keys() if not key.startswith(".stagefs/")}


def hidden(store, folder):
    return [key for key in store.keys() if key.startswith(f".stagefs/{folder}/")]


def stagefs(*words, env=None, **more):
    """The bare address of the test's own store comes with what it takes to log in."""
    store = OWN_STORE.get(None)
    if store and store.options and store.url in words and "-o" not in words and env is None:
        words, env = (*words, "-o", ",".join(store.options)), store.env
    command = [STAGEFS, *map(str, words)]
    env = {**clean_environment(), **(env or {})}
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=env, **more)


class Mount:
    """With `faulty`, inject() makes the store fail: see faulty_store.c."""

    def __init__(self, store, work, *options, faulty=False):
        self.store, self.options, self.daemon = store, list(options), None
        self.path, self.state, self.log = work / "mount", work / "state", work / "log"
        self.faults, self.fault_log = work / "faults", work / "faults.log"
        self.program = BUILD / "tests" / "mount" / "stagefs-faulty" if faulty else STAGEFS
        self.url = None  # the store's present one
        self.keeps_invariants = True  # not so where a test forges records or edits the journal
        self.path.mkdir(parents=True)

    def is_mounted(self):
        return f" {self.path} " in Path("/proc/self/mounts").read_text()

    def arguments(self, *options):
        everything = [f"state={self.state}", *self.store.options, *self.options, *options]
        return ["mount", self.url or self.store.url, str(self.path), "-o", ",".join(everything)]

    def try_start(self, *options):
        """Returns None once mounted, or the exit status."""
        env = {**clean_environment(), **self.store.env, "STAGEFS_FAULTS": str(self.faults)}
        with open(self.log, "ab") as log:
            command = [self.program, *self.arguments(*options), "-f"]
            self.daemon = subprocess.Popen(command, stdout=log, stderr=log, env=env)
        wait_until(lambda: self.is_mounted() or self.daemon.poll() is not None)
        return self.daemon.poll()

    def start(self, *options):
        assert self.try_start(*options) is None, self.said()
        return self

    def said(self):
        return self.log.read_text(errors="replace")

    def sync(self):
        done = stagefs("sync", self.path, "--timeout", 290)  # SeaweedFS can take 200 s
        assert done.returncode == 0, done.stderr + self.said()

    def status(self):
        done = stagefs("status", self.path, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def notices(self, op):
        return [notice for notice in self.status()["notices"] if notice["op"] == op]

    def stop(self):
        done = stagefs("unmount", self.path, "--timeout", 200)
        assert (done.returncode, self.daemon.wait(60)) == (0, 0), done.stderr + self.said()

    def await_releases(self):
        """Returns once the daemon has sealed all that was closed, which happens after close()."""
        with contextlib.suppress(OSError):
            if Path(f"/proc/{self.daemon.pid}/stat").read_text().rpartition(") ")[2][0] != "T":
                os.getxattr(self.path, "user.stagefs.state")

    def kill(self):
        if self.daemon:
            self.await_releases()
            self.daemon.kill()
            self.daemon.wait()
        if self.is_mounted():
            subprocess.run(["fusermount3", "-uz", self.path], check=True)

    def check_journal(self):
        """A journal that cannot be opened, or whose chain is broken, is the test's own matter."""
        if not self.keeps_invariants or not (self.state / "journal.db").exists():
            return
        done = stagefs("verify", self.state, "--json")
        assert done.returncode in (0, 1, 3), done.stderr
        findings = json.loads(done.stdout)["findings"] if done.stdout else []
        violations = [each["detail"] for each in findings if each.get("path") == "journal.db"]
        assert not violations, violations

    def forget(self):
        self.check_journal()
        shutil.rmtree(self.state)

    def cold(self, *options):
        """Mounts again with nothing but the store."""
        self.stop()
        self.forget()
        return self.start(*options)

    def inject(self, action, call="*", key="*", nth=0):
        self.fault_log.write_text("")
        self.faults.with_suffix(".new").write_text(f"{action} {call} {key} {nth}")
        self.faults.with_suffix(".new").rename(self.faults)

    def heal(self):
        self.faults.unlink(missing_ok=True)

    def hold(self):
        """Syncs. Until let_go(), only a command or an unmount begins a commit."""
        assert self.program != STAGEFS
        self.faults.with_suffix(".held").touch()
        self.sync()
        return self

    def let_go(self):
        self.faults.with_suffix(".held").unlink(missing_ok=True)

    def calls(self):
        """The store calls that the rule has matched."""
        return self.fault_log.read_text(errors="replace").splitlines()

    def close(self):
        """Unmounts cleanly where that is quick, so that a sanitizer gets to report leaks."""
        self.heal()
        if self.daemon and self.daemon.poll() is None:
            if stagefs("unmount", self.path, "--timeout", 1).returncode != 1:
                self.daemon.wait(60)
        self.kill()
        if self.daemon:
            report = re.search(f"(?m)^.*({SIGNS_OF_A_BUG})(?s:.*)", self.said())
            assert not report, report[0]
            self.check_journal()
