"""Seeded runs of all features against the model, and the runs that once found a fault."""

import pytest

from model.runs import explore


@pytest.mark.parametrize("seed", [1, 2])
def test_all_features_together_keep_the_guarantees(store, tmp_path, seed):
    explore(store, tmp_path, seed, 80)
