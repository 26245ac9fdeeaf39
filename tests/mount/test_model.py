"""One seeded run of all features on each kind of store, and runs that once found a fault."""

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
    "verify notices that a snapshot has lost a file": [
        ("write", "a", (3, 5000)),
        ("snapshot", "S1"),
        ("change_outside", "a", None),
        ("remount", "store"),
        ("audit",),
    ],
    "restore gives an outcome although the daemon dies": [
        ("write", "a", (1, 700)),
        ("snapshot", "S1"),
        ("write", "c", (2, 30)),
        ("doom_next_command", 2),
        ("restore", "S1", "a", "b"),
    ],
    "a kill during a removal leaves no scratch directory": [
        ("mkdir", "b"),
        ("write", "a", (1, 700)),
        ("write", "b/a", (1, 700)),
        ("sync",),
        ("doom_next_command", 6),
        ("remove_after", ("a", "b/a")),
    ],
    "promote gives an outcome although the daemon dies before the copy": [
        ("mkdir", "b"),
        ("write", "b/c", (1, 700)),
        ("sync",),
        ("doom_next_command", 1),
        ("promote_local", {"a": (2, 30), "b/c": (3, 1)}, "b", True),
    ],
}


def test_all_features_together_keep_the_guarantees(store, tmp_path, kind):
    explore(store, tmp_path, f"{kind}-1", 90)


@pytest.mark.stores("dir")
@pytest.mark.parametrize("name", FOUND_FAULTS)
def test_a_run_that_once_failed(store, tmp_path, name):
    steps = [MOUNT, *FOUND_FAULTS[name]]
    assert replay(store, tmp_path, steps) == steps, "a step was skipped"
