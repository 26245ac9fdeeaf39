"""Servers are shared by the tests of a process, and each test gets a new volume."""

import contextlib
import itertools
import os
import subprocess

import pytest

import servers
from mounts import Mount

KINDS = {
    "dir": servers.Directory,
    "ftp": servers.Vsftpd,
    "s3": servers.Minio,
    "proftpd": servers.Proftpd,
    "pure-ftpd": servers.PureFtpd,
    "garage": servers.Garage,
}


def pytest_configure(config):
    config.addinivalue_line("markers", "stores(*kinds): the stores to run on")
    config.addinivalue_line("markers", "concurrent: runs under ThreadSanitizer too")


def pytest_generate_tests(metafunc):
    if "running" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("stores")
        metafunc.parametrize("kind", mark.args if mark else ["dir", "ftp", "s3"])


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", [])
    points = sum(dict(report.user_properties).get("fault points", 0) for report in reports)
    if points:
        terminalreporter.write_line(f"fault points survived: {points}")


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
def store(kind, running):
    return running(kind).fresh()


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
