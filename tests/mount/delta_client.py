"""Writes or follows a Delta table. It runs in the Python that has the package `deltalake`.

Usage: delta_client.py write|read TABLE

It carries out one line of its input at a time, and answers each with a line.
"""

import sys

from arro3.core import Array, DataType, Table
from deltalake import DeltaTable, QueryBuilder, write_deltalake

PARTITIONS = 8


def rows(first):
    numbers = Array(list(range(first, first + PARTITIONS)), DataType.int64())
    parts = Array(list(range(PARTITIONS)), DataType.int64())
    return Table.from_pydict({"number": numbers, "part": parts})


def write(table, verb, first="0"):
    if verb == "checkpoint":
        DeltaTable(table).create_checkpoint()
    elif verb == "vacuum":
        DeltaTable(table).vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    else:
        write_deltalake(table, rows(int(first)), mode=verb, partition_by=["part"])
    return "done"


def read(table):
    """The version and the sum of its rows, for which every file is read."""
    found = DeltaTable(table)
    result = QueryBuilder().register("t", found).execute("SELECT sum(number) FROM t").read_all()
    return f"{found.version()} {result.column(0).to_pylist()[0]}"


role, path = sys.argv[1:]
for line in sys.stdin:
    print(write(path, *line.split()) if role == "write" else read(path), flush=True)
