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
        ("remount", "store"),
        ("audit",),
    ],
    "an fsynced copy outlives its original": [
        ("write", "a", (1, 70000)),
        ("remount", "store"),
        ("race", "copy", "a", "b", (2, 30), True, 0),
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
# A directory or an FTP server that refuses staging also refuses the record.
FOUND_ON_S3 = {
    "both names of a parked file keep its old content": [
        ("write", "a", (1, 700)),
        ("link", "a", "b"),
        ("sync",),
        ("refusal", "staging"),
        ("append", "a", (2, 30)),
        ("sync",),
        ("lose_machine", 0, False),
    ],
    "a new link to a parked file is not recorded": [
        ("write", "a", (1, 700)),
        ("sync",),
        ("refusal", "staging"),
        ("append", "a", (2, 30)),
        ("link", "a", "b"),
        ("sync",),
        ("lose_machine", 0, False),
    ],
    "a directory outlives the files that an outside writer deletes": [
        ("mkdir", "a"),
        ("write", "a/b", (1, 700)),
        ("remount", "store"),
        ("change_outside", "a/b", None),
        ("remount", "store"),
    ],
}


@pytest.mark.parametrize("seed", [1, 2])
def test_all_features_together_keep_the_guarantees(store, tmp_path, kind, seed):
    explore(store, tmp_path, f"{kind}-{seed}", 90)


def replay_whole(store, work, steps):
    assert replay(store, work, [MOUNT, *steps]) == [MOUNT, *steps], "a step was skipped"


@pytest.mark.stores("dir")
@pytest.mark.parametrize("name", FOUND_FAULTS)
def test_a_run_that_once_failed(store, tmp_path, name):
    replay_whole(store, tmp_path, FOUND_FAULTS[name])


@pytest.mark.stores("s3")
@pytest.mark.parametrize("name", FOUND_ON_S3)
def test_a_run_that_once_failed_on_s3(store, tmp_path, name):
    replay_whole(store, tmp_path, FOUND_ON_S3[name])
