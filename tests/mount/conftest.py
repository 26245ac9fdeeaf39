"""Servers are shared by the tests of a process, and each test gets a new volume."""

import contextlib
import hashlib
import itertools
import os
import signal
import subprocess
import sys

import pytest

import servers
import servers_azure
import servers_cloud
import servers_dav
import servers_ftp
import servers_s3
import servers_tls
import watchdog
from mounts import OWN_STORE, Mount

KINDS = {
    "dir": servers.Directory,
    "ftp": servers.Vsftpd,
    "s3": servers.Minio,
    "proftpd": servers.Proftpd,
    "pure-ftpd": servers.PureFtpd,
    "garage": servers.Garage,
    **servers_azure.KINDS,
    **servers_cloud.KINDS,
    **servers_ftp.KINDS,
    **servers_s3.KINDS,
    **servers_tls.KINDS,
    **servers_dav.KINDS,
}
USUAL = ["dir", "ftp", "s3"]
CHOSEN = [kind for kind in os.environ.get("STAGEFS_STORES", "").split(",") if kind]


def pytest_configure(config):
    # A job in the background ignores SIGINT, and so would the programs that tests send it to.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "stores(*kinds): the stores to run on, as a rule")
    config.addinivalue_line("markers", "only(*kinds): the stores that have what it needs")
    config.addinivalue_line("markers", "everywhere: runs on every kind of store")
    config.addinivalue_line("markers", "concurrent: runs under ThreadSanitizer too")


def kinds_for(test):
    """STAGEFS_STORES replaces the usual stores of a test by others of their family."""
    only, usual = map(test.get_closest_marker, ("only", "stores"))
    mark = only or usual
    kinds = list(KINDS) if test.get_closest_marker("everywhere") else mark.args if mark else USUAL
    if not CHOSEN:
        return kinds
    if only:
        return [kind for kind in kinds if kind in CHOSEN]
    families = {KINDS[kind].has_objects for kind in kinds}
    return [kind for kind in CHOSEN if KINDS[kind].has_objects in families]


def pytest_generate_tests(metafunc):
    if "running" in metafunc.fixturenames:
        metafunc.parametrize("kind", kinds_for(metafunc.definition))


def kind_of(item):
    return item.callspec.params.get("kind") if hasattr(item, "callspec") else None


def pytest_collection_modifyitems(items):
    """STAGEFS_SAMPLE=N keeps one in N of each test's cases, and at least one."""
    if CHOSEN:
        items[:] = [item for item in items if kind_of(item) in CHOSEN]
    share = int(os.environ.get("STAGEFS_SAMPLE") or 1)
    kept = []
    for _, group in itertools.groupby(items, lambda item: (item.path, item.originalname)):
        cases = list(group)
        drawn = sorted(cases, key=lambda case: hashlib.sha256(case.name.encode()).digest())
        kept += [case for case in cases if case in drawn[: max(1, len(cases) // share)]]
    items[:] = kept


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", [])
    points = sum(dict(report.user_properties).get("fault points", 0) for report in reports)
    if points:
        terminalreporter.write_line(f"fault points survived: {points}")


@pytest.fixture(scope="session")
def watched():
    """Takes the directory of each test that begins: see watchdog.py."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    command = [sys.executable, watchdog.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        yield lambda directory: process.stdin.write(f"{directory}\n".encode())
        process.kill()


@pytest.fixture(autouse=True)
def bounded(request, tmp_path, watched):
    """A test has a time limit, and only one that has failed keeps its files.

    Each state directory owns a reserve, and those of all tests together would fill a disk.
    """
    failures = request.session.testsfailed
    watched(tmp_path)
    yield
    if request.session.testsfailed == failures and not watchdog.mounts_below(tmp_path):
        subprocess.run(["rm", "-rf", "--one-file-system", tmp_path], capture_output=True)


@pytest.fixture(autouse=True)
def own_state_home(tmp_path, monkeypatch):
    """stagefs remembers there which addresses have had TLS, and ports are used again."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state-home"))


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    started = {}

    def server(kind):
        if kind not in started:
            work = tmp_path_factory.mktemp(kind)
            for folder in (work, *work.parents):  # some servers drop their privileges
                if folder.stat().st_uid == os.geteuid() and not folder.stat().st_mode & 0o1:
                    folder.chmod(folder.stat().st_mode | 0o11)
            started[kind] = KINDS[kind](work)
        started[kind].start()
        return started[kind]

    yield server
    for each in started.values():
        each.close()


@pytest.fixture
def stack():
    with contextlib.ExitStack() as exits:
        yield exits


@pytest.fixture
def serve(stack, tmp_path):
    return lambda kind, **settings: stack.enter_context(
        contextlib.closing(kind(tmp_path / "server", **settings))
    )


@pytest.fixture
def store(kind, running):
    token = OWN_STORE.set(running(kind).fresh())
    yield OWN_STORE.get()
    OWN_STORE.reset(token)


@pytest.fixture
def new_mount(store, tmp_path):
    """Makes mounts that are not started yet."""
    numbers = itertools.count(1)
    with contextlib.ExitStack() as exits:

        def make(*options, on=store, **settings):
            mount = Mount(on, tmp_path / f"m{next(numbers)}", *options, **settings)
            exits.callback(mount.close)
            return mount

        yield make


@pytest.fixture
def mount(new_mount):
    return new_mount().start()


@pytest.fixture
def faulty(new_mount):
    return new_mount(faulty=True).start()


@pytest.fixture
def held(faulty):
    """For a test that needs its changes in one commit."""
    return faulty.hold()


@pytest.fixture
def root():
    if os.geteuid() != 0:
        servers.unavailable("this test needs root")


@pytest.fixture
def disk(root, tmp_path):
    """Mounts a new ext4 filesystem on a loop device. Ask for it before any mount that uses it."""
    mounted = []

    def make(path, size):
        image = tmp_path / f"disk-{len(mounted)}"
        path.mkdir(exist_ok=True)
        subprocess.run(["mkfs.ext4", "-q", "-m", "0", image, size], check=True, capture_output=True)
        subprocess.run(["mount", "-o", "loop", image, path], check=True)
        mounted.append(path)
        return image

    yield make
    for path in mounted:
        subprocess.run(["umount", "-l", path], check=True)
