"""The table of operations, and the dice that draw their arguments.

An operation is a function of the world and of plain data. It acts on the real volume and on the
model. A step is its name with the arguments, such as ("rename", "a", "b/c", 0).
"""

import random
from collections import namedtuple

from mounts import MIB

from .checks import MARKER
from .tree import DIRECTORY, FILE, join, parent_of, walk

THEIRS = b"theirs"  # begins all that an outside writer puts on the store
REFUSED_NAME = "locked"
NAMES = ["a", "b", "c", "d e", "é%", MARKER, REFUSED_NAME]
# These lie on both sides of the limits for the journal, for a pack and for a checksum's block.
SIZES = [0, 1, 30, 30, 700, 700, 5000, 70_000, 300_000, MIB + 17]

Operation = namedtuple("Operation", "function weight guarantee draws")
OPERATIONS = {}


def operation(weight, guarantee, *draws):
    """Each draw is a function of the dice for one argument, or a list to choose from.

    The guarantee is the one that is broken if the mount differs from the model afterwards.
    """

    def enter(function):
        OPERATIONS[function.__name__] = Operation(function, weight, guarantee, draws)
        return function

    return enter


class Skip(Exception):
    """The step makes no sense here, as happens when a shrinker has dropped an earlier one."""


def need(condition):
    if not condition:
        raise Skip
    return condition


def need_place(world, path):
    """The path could be made, as far as its parent goes."""
    area, colon, below = path.rpartition(":")
    parent = world.node(area + colon + parent_of(below))
    need(below and parent and parent.kind == DIRECTORY)


def content(blob):
    """Steps name content by a seed and a size."""
    seed, size = blob
    return random.Random(seed).randbytes(size)


class Dice(random.Random):
    """Draws paths that fit the model's present tree."""

    def __init__(self, seed, world):
        super().__init__(seed)
        self.world, self.area = world, ""
        # Each run favours other operations, so that rare ones meet.
        self.weights = {n: op.weight * self.choice([0.2, 1, 1, 3]) for n, op in OPERATIONS.items()}

    def step(self, name=None):
        name = name or self.choices(list(self.weights), self.weights.values())[0]
        in_clone = OPERATIONS[name].guarantee == "POSIX" and self.random() < 0.5
        clones = sorted(self.world.model.clones)
        self.area = self.choice(clones) + ":" if clones and in_clone else ""
        draws = OPERATIONS[name].draws
        return name, *(draw(self) if callable(draw) else self.choice(draw) for draw in draws)

    def _paths(self, *kinds):
        nodes = walk(self.world.node(self.area))
        return [path for path, node in nodes if not kinds or node.kind in kinds]

    def _one_of(self, paths):
        return self.area + self.choice(paths) if paths else self.name()

    def existing(self):
        return self._one_of(self._paths())

    def file(self):
        return self._one_of(self._paths(FILE))

    def directory(self):
        return self._one_of(["", *self._paths(DIRECTORY)])

    def name(self):
        """A path that may exist or not."""
        parents = ["", "", *(path for path in self._paths(DIRECTORY) if path.count("/") < 2)]
        return self.area + join(self.choice(parents), self.choice(NAMES))

    def target(self):
        return self.choice([self.name, self.name, self.existing])()

    def blob(self):
        return self.randrange(1000), self.choice(SIZES)

    def offset(self):
        return self.randrange(self.choice(SIZES) + 1)
