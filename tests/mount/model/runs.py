"""A run is a list of steps. This draws, replays and shrinks one."""

import contextlib
import os

from . import commands, faults, history, killed_writers  # noqa: F401 (they fill the table)
from . import outsiders, posix  # noqa: F401
from .checks import Broken
from .table import OPERATIONS, Dice, Skip, need, operation
from .world import World

CACHES = ["4M", "6M", "1G"]
OPENING = ["mount", "mkdir", "mkdir", *["write"] * 5]
ENDING = [("audit",), ("remount", "store"), ("audit",)]


@operation(0, "G7", CACHES, [False, False, True], [False, True])
def mount(world, cache_size, keep, reads_everything):
    """Every run begins with this."""
    need(not world.mount)
    world.options += [f"cache_size={cache_size}", *["keep=1d"] * keep]
    world.reads_everything = reads_everything
    world.move_to_new_machine()


def as_text(steps):
    return "[\n" + "".join(f"    {step!r},\n" for step in steps) + "]\n"


class Failure(AssertionError):
    def __init__(self, steps, cause):
        self.steps, self.symptom = steps, (getattr(cause, "guarantee", None), steps[-1][0])
        super().__init__(f"{cause}\nin the last of these steps:\n{as_text(steps)}")


def _take(world, step):
    name, *arguments = step
    function, _, guarantee, _ = OPERATIONS[name]
    try:
        with world.watched():
            function(world, *arguments)
            world.note()
            world.check_mount(guarantee, f"after {name}, the mount differs from the model")
    except OSError as error:
        raise Broken(guarantee, f"{name} fails with {error!r} {error.filename or ''}") from error


def _play(store, work, steps_for):
    """Returns the steps that were taken, or raises Failure."""
    taken, umask = [], os.umask(0o022)
    try:
        with contextlib.closing(World(store, work)) as world:
            for step in steps_for(world):
                taken.append(step)
                try:
                    _take(world, step)
                except Skip:
                    taken.pop()
    except Exception as error:
        raise Failure(taken, error) from error
    finally:
        os.umask(umask)
    return taken


def explore(store, work, seed, length):
    def steps_for(world):
        dice = Dice(seed, world)
        yield from map(dice.step, OPENING + [None] * length)
        yield from ENDING

    return _play(store, work, steps_for)


def replay(store, work, steps):
    return _play(store, work, lambda world: steps)


def shrink(failure, attempt):
    """Drops ever smaller slices of steps, and yields each shorter Failure of the same kind.

    attempt(steps) returns a Failure or None.
    """
    size = len(failure.steps) // 2
    while size:
        end = len(failure.steps) - 1
        while end > 1:
            start = max(end - size, 1)
            shorter = attempt(failure.steps[:start] + failure.steps[end:])
            if shorter and shorter.symptom == failure.symptom:
                yield (failure := shorter)
            end = min(start, len(failure.steps) - 1)
        size //= 2
