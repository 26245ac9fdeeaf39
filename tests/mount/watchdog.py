"""Ends a test that hangs, so that the run reports it and goes on.

It is a process of its own, because a test that waits in the kernel for a mount can take no signal
and may hold Python's lock. It reads one line as each test begins: that test's directory.
"""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

LONGEST_TEST = 400  # seconds
GRACE = 60


def is_silent_for(seconds):
    return not select.select([sys.stdin], [], [], seconds)[0]


def mounts_below(directory):
    paths = (line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines())
    return [path for path in paths if path.startswith(f"{directory}/")]


def abort_mounts(directory):
    """That fails every request that waits, which no signal does."""
    for path in mounts_below(directory):
        subprocess.run(["umount", "--force", "--no-canonicalize", "--internal-only", path])


def main(tests):
    directory = None
    while True:
        if directory and is_silent_for(LONGEST_TEST):
            abort_mounts(directory)
            os.kill(tests, signal.SIGALRM)
            if is_silent_for(GRACE):
                os.kill(tests, signal.SIGKILL)
        lines = os.read(0, 1 << 16).decode().splitlines()
        if not lines:
            return
        directory = lines[-1]


if __name__ == "__main__":
    main(os.getppid())
