"""Second paths to a directory or a file."""

import contextlib
import os
import subprocess

import servers
from mounts import wait_until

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


@contextlib.contextmanager
def cached_view(store, place):
    """A bucket as rclone shows it. What is written there stays in the cache for an hour."""
    remote = f":s3,provider=Minio,env_auth,no_check_bucket,endpoint='{store.endpoint}'"
    flags = ["--config=/dev/null", "--vfs-cache-mode=writes", "--vfs-write-back=1h"]
    flags.append(f"--cache-dir={place}-cache")
    place.mkdir()
    command = [servers.program("rclone"), "mount", f"{remote}:{store.bucket}", place, *flags]
    daemon = subprocess.Popen(command, env=store.env | {"PATH": os.environ["PATH"]})
    try:
        wait_until(place.is_mount)
        yield place
    finally:
        subprocess.run(["fusermount3", "-uz", place])
        daemon.kill()
        daemon.wait()
