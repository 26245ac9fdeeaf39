"""Plays new seeds on one kind of store for as long as asked, or replays or shrinks a failure."""

import argparse
import ast
import collections
import contextlib
import itertools
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from conftest import KINDS

from .runs import Failure, as_text, explore, replay, shrink

LENGTH = 150
RUNS_FOR_A_SERVER = 20  # a new one starts without the old volumes, which would fill the disk


@contextlib.contextmanager
def _server(kind):
    with tempfile.TemporaryDirectory(prefix="stagefs-soak-") as work:
        Path(work).chmod(0o711)  # some servers drop their privileges
        with contextlib.closing(KINDS[kind](Path(work) / "server")) as server:
            yield server


def _attempt(server, play, *arguments, keep_in=None):
    """Returns the steps that were taken, and the Failure or None."""
    with tempfile.TemporaryDirectory(dir=server.work_dir.parent) as work:
        try:
            return play(server.fresh(), Path(work), *arguments), None
        except Failure as failure:
            if keep_in:
                _keep(failure, Path(work), keep_in)
            return failure.steps, failure


def _keep(failure, work, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "steps").write_text(as_text(failure.steps))
    (folder / "failure").write_text("".join(traceback.format_exception(failure)))
    for log in work.glob("mount-*/log"):
        shutil.copy(log, folder / f"{log.parent.name}.log")
    for journal in work.glob("mount-*/state/journal.db*"):
        shutil.copy(journal, folder / f"{journal.parents[1].name}.{journal.name}")


def soak(kind, seconds, first_seed, output):
    deadline, seeds = time.monotonic() + seconds, itertools.count(first_seed)
    runs, failures, counts = 0, 0, collections.Counter()
    while time.monotonic() < deadline:
        with _server(kind) as server:
            for seed in itertools.islice(seeds, RUNS_FOR_A_SERVER):
                folder = output / f"{kind}-{seed}"
                steps, failure = _attempt(server, explore, seed, LENGTH, keep_in=folder)
                runs, failures = runs + 1, failures + bool(failure)
                counts.update(step[0] for step in steps)
                if failure:
                    print(
                        f"{folder}: step {len(steps)}: {str(failure).splitlines()[0]}", flush=True
                    )
                if failure or time.monotonic() >= deadline:  # a failure may be the server's
                    break
    print(", ".join(f"{name} {count}" for name, count in counts.most_common()))
    print(f"{kind}: {runs} seeds from {first_seed}, {counts.total()} steps, {failures} failed")
    return failures


def examine(kind, file, shrinking):
    with _server(kind) as server:
        steps = ast.literal_eval(file.read_text())
        failure = _attempt(server, replay, steps, keep_in=file.parent / "replayed")[1]
        if failure and shrinking:
            for failure in shrink(failure, lambda steps: _attempt(server, replay, steps)[1]):
                file.with_name("shrunk").write_text(as_text(failure.steps))
    print(failure or "The steps pass.")
    return failure


def main():
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    parser.add_argument("kind", choices=KINDS, metavar="KIND")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("seconds", nargs="?", type=float, metavar="SECONDS")
    what.add_argument("--replay", type=Path, metavar="STEPS", help="play a file of steps")
    what.add_argument("--shrink", type=Path, metavar="STEPS", help="find fewer that still fail")
    parser.add_argument("seed", nargs="?", type=int, metavar="FIRST-SEED")
    parser.add_argument("--output", type=Path, default=Path("soak-failures"), metavar="DIRECTORY")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that mounts and servers end
    if given.seconds is None:
        return examine(given.kind, given.replay or given.shrink, bool(given.shrink))
    seed = random.randrange(10**9) if given.seed is None else given.seed
    return soak(given.kind, given.seconds, seed, given.output)


if __name__ == "__main__":
    sys.exit(1 if main() else 0)
