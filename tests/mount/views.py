"""Second paths to a directory or a file."""

import contextlib
import subprocess

import servers

BIND, READ_ONLY = ["mount", "--bind"], ["mount", "--bind", "-o", "ro"]
SHARE, PLAIN_SHARE = ["bindfs"], ["bindfs", "--xattr-none"]


@contextlib.contextmanager
def view(command, original, place):
    if not servers.installed(command[0]):
        servers.unavailable(f"{command[0]} is missing")
    if original.is_dir():
        place.mkdir(parents=True, exist_ok=True)
    else:
        place.touch()
    subprocess.run([*command, original, place], check=True)
    try:
        yield place
    finally:
        subprocess.run(["umount", "-l", place], check=True)
