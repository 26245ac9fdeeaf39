"""Writers that die by a signal, and the way back that `status` prints."""

import os
import signal
import subprocess
import sys

from mounts import BUILD, clean_environment

PRELUDE = """
import ctypes, mmap, os, resource, signal, subprocess, sys, threading
name = sys.argv[1]
def die(number=signal.SIGKILL):
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pause()
def rewrite(data=b"half"):
    fd = os.open(name, os.O_WRONLY | os.O_TRUNC | os.O_CREAT)
    os.write(fd, data)
    return fd
def map_and_close():
    libc, fd = ctypes.CDLL(None), os.open(name, os.O_RDWR)
    libc.mmap.restype = ctypes.c_void_p
    address = libc.mmap(None, ctypes.c_size_t(4), 3, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    os.close(fd)
    ctypes.memmove(address, b"half", 4)
"""


def python(code, path):
    return [sys.executable, "-S", "-c", PRELUDE + code, path]


def kill_writer(path, data=b"half"):
    """Replaces a file's content with the data, and dies."""
    script = 'exec >"$0"; cat; kill -KILL $$'
    assert subprocess.run(["sh", "-c", script, path], input=data).returncode == -signal.SIGKILL


def commands(mount):
    """The latest command that `status` offers for each path."""
    notices = mount.status()["notices"]
    return {notice["path"][1:]: notice["restore"] for notice in notices if "restore" in notice}


def run_printed(command, **more):
    env = {**clean_environment(), "PATH": f"{BUILD}:{os.environ['PATH']}"}
    return subprocess.run(command, shell=True, env=env, capture_output=True, text=True, **more)


def bring_back(*printed):
    for command in printed:
        done = run_printed(command)
        assert done.returncode == 0, f"{command}: {done.stderr}"
