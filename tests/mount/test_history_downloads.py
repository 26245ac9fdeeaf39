"""Whoever reads a store's history downloads it side by side, and each file of it once."""

import collections
import re
import threading

import pytest

from http_relay import Relay
from mounts import read, stagefs, write

pytestmark = pytest.mark.only("s3")
SIDE_BY_SIDE = 3


class Watch:
    """Holds the download of one record back until some after it have been asked for."""

    def __init__(self):
        self.changed = threading.Condition()
        self.expect(None)

    def expect(self, held):
        self.held, self.downloads, self.overtaken = held, collections.Counter(), False

    def later(self):
        return [key for key in self.downloads if key > f"log/{self.held:012}/~" and "log/" in key]

    def __call__(self, exchange):
        found = re.search(r"/\.stagefs/((log|done|checkpoint)/\d.*)", exchange.path)
        if exchange.command != "GET" or not found:
            return
        with self.changed:
            self.downloads[found[1]] += 1
            self.changed.notify_all()
            if self.held and found[1].startswith(f"log/{self.held:012}/"):
                self.overtaken = self.changed.wait_for(
                    lambda: len(self.later()) >= SIDE_BY_SIDE, 20
                )

    def check(self, newest):
        """Whoever goes on following asks for the record after the newest again and again."""
        again = [key for key, count in self.downloads.items() if count > 1]
        assert [key for key in again if not key.startswith(f"log/{newest + 1:012}/")] == []
        assert self.overtaken


def add_commits(mount, count):
    for _ in range(count):
        write(mount.path, {f"f{len(read(mount.path))}": b"1"})
        mount.sync()
    return mount.status()["commit"]


@pytest.mark.parametrize("gc", [["--checkpoint"], ["--history", "0"]], ids=["whole", "pruned"])
def test_history_is_downloaded_side_by_side_and_once(stack, new_mount, mount, store, gc):
    watch = Watch()
    far = stack.enter_context(Relay(store, watch)).store
    add_commits(mount, 2)
    assert stagefs("gc", mount.path, *gc).returncode == 0
    follower = new_mount("ro", "refresh=3600", on=far).start()
    start = mount.status()["commit"]
    middle = add_commits(mount, 6)
    then = read(mount.path)
    newest = add_commits(mount, 6)

    watch.expect(start + 4)
    follower.sync()
    watch.check(newest)
    assert read(follower.path) == read(mount.path)

    for options, files in ([], read(mount.path)), ([f"at={middle}"], then):
        watch.expect(middle)
        assert read(new_mount("ro", "refresh=3600", *options, on=far).start().path) == files
        watch.check(newest)

    for command, *words in ["log"], ["verify"], ["diff", middle, newest]:
        watch.expect(middle)
        done = stagefs(command, far.url, *words, "-o", ",".join(far.options), env=far.env)
        assert done.returncode == 0, done.stdout + done.stderr
        watch.check(newest)
