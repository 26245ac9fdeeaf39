"""Seeded runs of all features against the model, and the runs that once found a fault."""

import pytest

from model.runs import explore, replay

MOUNT = ("mount", "1G", False, False)
FOUND_FAULTS = {
    "promote replaces the hard link that was named": [
        ("mkdir", "b"),
        ("run", "b", [("write", "d e", (799, 300000)), ("ln", "d e", "c")], True),
        ("promote_local", {"a": (782, 5000), "b/c": (602, 30)}, "b/d e", True),
    ],
    "a refused record does not turn an applied run into a failure": [
        ("refusal", "room"),
        ("run", "", [("write", "a", (412, 0))], True),
        ("wait",),
    ],
    "a refused name does not turn an applied batch into a failure": [
        ("write", "a", (27, 30)),
        ("refusal", "name"),
        ("apply", [("rename", "a", "locked")], None, False),
        ("wait",),
    ],
    "a copy of the store keeps inodes and hard links": [
        ("write", "a", (270, 70000)),
        ("link", "a", "b"),
        ("remount", "copy"),
    ],
    "verify notices that a snapshot has lost a file": [
        ("write", "a", (3, 5000)),
        ("snapshot", "S1"),
        ("change_outside", "a", None),
        ("audit",),
    ],
    "an fsynced copy outlives its original": [
        ("write", "a", (1, 70000)),
        ("remount", "store"),
        ("race", "copy", "a", "b", (2, 30), True, 0),
    ],
}


@pytest.mark.parametrize("seed", [1, 2])
def test_all_features_together_keep_the_guarantees(store, tmp_path, kind, seed):
    explore(store, tmp_path, f"{kind}-{seed}", 60)


@pytest.mark.stores("dir")
@pytest.mark.parametrize("name", FOUND_FAULTS)
def test_a_run_that_once_failed(store, tmp_path, name):
    steps = [MOUNT, *FOUND_FAULTS[name]]
    assert replay(store, tmp_path, steps) == steps, "a step was skipped"
