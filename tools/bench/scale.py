"""stagefs alone: many files, a long history, and large files."""

import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
from collections.abc import Callable

from mounts import STAGEFS
from rig import Stagefs, Watch, mounted, table

MIB = 1 << 20
FOLDER = 1000


def median_ms(action: Callable[[int], object], times: int = 21) -> str:
    seconds = []
    for turn in range(times):
        with Watch() as watch:
            action(turn)
        seconds.append(watch.seconds)
    return f"{statistics.median(seconds) * 1000:.1f} ms"


def add_files(mount: Stagefs, first: int, end: int) -> None:
    for number in range(first, end):
        if number % FOLDER == 0:
            os.makedirs(f"{mount.path}/tree/{number // FOLDER}")
        name = f"{mount.path}/tree/{number // FOLDER}/file-{number}"
        file = os.open(name, os.O_WRONLY | os.O_CREAT, 0o644)
        os.write(file, name.encode())
        os.close(file)
    mount.drain()


def small_commit(mount: Stagefs) -> str:
    def commit(turn: int) -> None:
        (mount.path / "note").write_text(str(turn))
        mount.drain()

    return median_ms(commit)


def timed(action: Callable[[], object]) -> str:
    with Watch() as watch:
        action()
    return f"{watch.seconds:.2f} s"


def clone(mount: Stagefs) -> str:
    with Watch() as watch:
        path = subprocess.check_output([STAGEFS, "tx", "begin", mount.path / "tree"]).strip()
    subprocess.run([STAGEFS, "tx", "abort", path], check=True)
    return f"{watch.seconds:.2f} s"


def at_size(count: int) -> dict[str, str]:
    with mounted("dir") as mount:
        figures = {"One small commit, while empty": small_commit(mount)}
        figures["Write and publish all"] = timed(lambda: add_files(mount, 0, count))
        figures["Write a checkpoint"] = timed(lambda: mount.ask("gc", "--checkpoint"))
        figures["One small commit"] = small_commit(mount)
        names = [mount.path / "tree", mount.path / "moved"]
        swap = median_ms(lambda turn: os.rename(names[turn % 2], names[1 - turn % 2]), 20)
        figures["Rename the tree"] = swap
        figures["Peak memory so far"] = f"{mount.peak_memory():.0f} MiB"
        mount.stop()
        figures["Warm mount"] = timed(mount.start)
        mount.stop()
        shutil.rmtree(mount.state)
        figures["Cold mount"] = timed(mount.start)
        figures["Peak memory of that"] = f"{mount.peak_memory():.0f} MiB"
        if len(os.listdir(mount.path / "tree")) * FOLDER != count:
            raise RuntimeError("the cold mount shows another tree")
        figures["Clone the tree"] = clone(mount)
    print(count, figures, file=sys.stderr)
    return figures


def scale(counts: list[int]) -> str:
    columns = [at_size(count) for count in counts]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    return table(["Files", *(f"{count:,}" for count in counts)], rows)


def log_cost(mount: Stagefs, *words: str) -> list[str]:
    """/usr/bin/time is the parent, since a child's peak memory starts at its parent's."""
    command = ["/usr/bin/time", "-f%M", str(STAGEFS), "log", str(mount.path), "--json", *words]
    with Watch() as watch:
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    done.check_returncode()
    return [f"{watch.seconds:.2f} s", f"{int(done.stderr) / 1024:.0f} MiB"]


def history(events: int) -> str:
    """A quarter each of creations, writes, renames and changes of mode."""
    with mounted("dir") as mount:
        add_files(mount, 0, events // 4)
        for number in range(events // 4):
            name = f"{mount.path}/tree/{number // FOLDER}/file-{number}"
            os.chmod(name, 0o600)
            os.rename(name, f"{name}.old")
        mount.ask("gc", "--checkpoint")
        one = ["One file's log", *log_cost(mount, "--path", "/tree/0/file-7.old")]
        whole = ["All of `log --json`", *log_cost(mount)]
        return table([f"{events:,} events", "Time", "Peak memory"], [one, whole])


def large_file(kind: str, size: int) -> list[str]:
    block = random.randbytes(MIB - 8)

    def write() -> None:
        with open(mount.path / "written", "wb") as file:
            file.writelines(number.to_bytes(8) + block for number in range(size))
        mount.drain()

    def rename() -> None:
        os.rename(mount.path / "written", mount.path / "renamed")
        mount.drain()

    def read() -> None:
        with open(mount.path / "renamed", "rb") as file:
            if any(file.read(MIB) != number.to_bytes(8) + block for number in range(size)):
                raise RuntimeError("wrong bytes were read")

    with mounted(kind, "cache_size=512M") as mount:
        figures = [kind.upper(), timed(write), timed(rename), f"{mount.peak_memory():.0f} MiB"]
        mount.stop()
        shutil.rmtree(mount.state)
        mount.start()
        return figures + [timed(read)]


def database(size: int) -> list[str]:
    with mounted("s3") as mount:
        connection = sqlite3.connect(mount.path / "db", isolation_level=None)
        connection.execute(
            "CREATE TABLE t AS WITH RECURSIVE n (i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n "
            f"LIMIT {size * 256}) SELECT i, randomblob(4000) AS data FROM n"
        )
        mount.drain()
        update = "UPDATE t SET data = randomblob(4000) WHERE rowid = ?"
        cost = median_ms(lambda turn: connection.execute(update, [turn + 1]), 101)
        connection.close()
        return [f"{size:,} MiB", cost, timed(mount.drain)]


def large(size: int) -> str:
    title = f"{size / 1024:g} GiB, `cache_size=512M`"
    head = [title, "Write", "Rename", "Peak memory", "Cold read"]
    files = table(head, [large_file(kind, size) for kind in ("s3", "ftp")])
    head = ["SQLite database on S3", "One update, with its fsyncs", "Publishing 101 of them"]
    return files + "\n" + table(head, [database(1), database(min(size, 1024))])
