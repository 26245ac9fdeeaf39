"""Runs a command that changes all or nothing, and holds it to what it says (G10)."""

import copy
import json

from mounts import errno_of, stagefs

from .checks import observe, require, require_one_of
from .tree import view_of
from .world import PATIENCE

DONE, LATER = 0, 75
STATUSES = {"done": [DONE], "stale": [3], "conflict": [3], "retryable": [LATER], "failed": [1, 2]}


class Answer:
    def __init__(self, done):
        self.status, self.text = done.returncode, f"{done.returncode} {done.stdout}{done.stderr}"
        lines = done.stdout.splitlines()
        self.fields = json.loads(lines[-1]) if lines else {}
        self.outcome, self.id = self.fields.get("outcome"), self.fields.get("id")
        self.applied = self.fields.get("applied")
        self.after_waiting = lambda: None  # checks what `stagefs wait` has done
        self.target_may_be_spoiled = False  # by an outside writer, before it was checked


def ask(world, *words, command=(), **more):
    timeout = 0.4 if world.trouble else PATIENCE
    return Answer(stagefs(*words, "--json", "--timeout", timeout, *command, **more))


def check_form(world, answer):
    fits = answer.status in STATUSES.get(answer.outcome, [])
    require(fits, "G10", f"the outcome and the exit status disagree: {answer.text}")
    require(answer.applied is not None, "G10", f"the answer lacks `applied`: {answer.text}")
    if answer.status == LATER:
        require(world.trouble, "G10", f"not yet, although nothing is in the way: {answer.text}")
    else:
        require(answer.applied == (answer.status == DONE), "G10", f"it is half: {answer.text}")


def carry_out(world, words, change, may_refuse=False, **more):
    """`change` does to a model what the command should do, or raises OSError if it should refuse.

    Returns the answer.
    """
    trial = copy.deepcopy(world.model)
    must_refuse = errno_of(change, trial)
    before = view_of(world.model.tree)
    after = before if must_refuse else view_of(trial.tree)
    if world.fatal_call and not world.trouble and after != before:
        answer = _ask_and_die(world, words, before, after, **more)
    else:
        answer = ask(world, *words, **more)
        check_form(world, answer)
        excused = must_refuse or may_refuse or world.trouble
        require(answer.applied or excused, "G10", f"refused for no reason: {answer.text}")
    require(not (answer.applied and must_refuse), "G1", f"it was not refused: {answer.text}")
    if answer.applied:
        change(world.model)
        world.note()
    if answer.status == DONE and after != before and not world.may_have_parked:
        world.check_published("G10", "it says done, but the store differs")
    # Asking for the status of one that is yet to be applied would make it go on.
    if answer.id and (answer.applied or answer.status != LATER):
        world.answers.append(answer)
    return answer


def _ask_and_die(world, words, before, after, **more):
    world.mount.inject("die", nth=world.fatal_call)
    world.fatal_call = 0
    answer = ask(world, *words, **more)
    world.kill()
    world.start(world.mount, "G3")
    found = observe(world.mount.path)
    applied = require_one_of([before, after], found, "G1", "a kill leaves half of it") is after
    require(applied == answer.applied, "G10", f"applied is {applied} after: {answer.text}")
    require(not applied or answer.status in (DONE, LATER), "G10", f"it is half: {answer.text}")
    return answer


def check_answers(world):
    """What was done stays done, and what was applied never turns into a failure."""
    for answer in world.answers:
        now = Answer(stagefs("status", world.mount.path, answer.id, "--json"))
        what = f"an answer has changed from {answer.text} to {now.text}"
        if answer.status == DONE:
            require(now.outcome == "done", "G10", what)
        elif answer.applied:
            require(now.outcome in ("done", "retryable") and now.applied, "G10", what)
        else:
            require(now.outcome != "done", "G10", what)
    world.answers = world.answers[-3:]
