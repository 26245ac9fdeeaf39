"""Each workload at one and at ten times its size."""

import os
import random
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import race
from rig import Stagefs, Watch, fresh_store, table

MIB = 1 << 20
# A workload prepares a mount, and returns the part that is measured.
Action = Callable[[], object]
Workload = Callable[[Stagefs, int], Action]


def of_race(workload: race.Workload) -> Workload:
    return lambda mount, size: workload(mount, size)[0]


def safe_save(mount: Stagefs, count: int) -> Action:
    return race.safe_save(mount, 4 * count)[0]


def big_write(mount: Stagefs, size: int) -> Action:
    return race.big_write(mount, 1, size)[0]


def big_read(mount: Stagefs, size: int) -> Action:
    return race.big_read(mount, 1, size)[0]


def backlog(mount: Stagefs, count: int) -> Action:
    def outage() -> None:
        os.listdir(mount.path)
        mount.server.stop()
        race.write_all(mount, {f"{number // 200}/{number}": b"1" for number in range(count)})
        mount.server.start()

    mount.start()
    return outage


def put_outside(mount: Stagefs, keys: list[str]) -> None:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(mount.server.put, keys, [b"1"] * len(keys)))


def rename_found(mount: Stagefs, count: int) -> Action:
    put_outside(mount, [f"old/{number % 20}/{number}" for number in range(count)])
    mount.start()
    return lambda: os.rename(mount.path / "old", mount.path / "new")


def listing(mount: Stagefs, count: int) -> Action:
    def read() -> None:
        if len(os.listdir(mount.path / "found")) != count:
            raise RuntimeError("names are missing")

    put_outside(mount, [f"found/{number}" for number in range(count)])
    mount.start()
    return read


def link_dest(mount: Stagefs, days: int) -> Action:
    def back_up() -> None:
        for day in range(days):
            earlier = [f"--link-dest=../{day - 1}"] if day else []
            subprocess.run(["rsync", "-a", *earlier, f"{home}/", mount.path / str(day)], check=True)
            mount.drain()

    home = mount.store.work / "home"
    home.mkdir()
    for number in range(100):
        (home / str(number)).write_text(str(number))
    mount.options += ("links=record",)
    mount.start()
    return back_up


def rewrite(mount: Stagefs, size: int) -> Action:
    def write() -> None:
        chance, block = random.Random(size), random.randbytes(MIB // 4)
        with open(mount.path / "image", "wb", buffering=0) as file:
            file.writelines([block] * 64)
            for _ in range(4 * size):
                os.pwrite(file.fileno(), block, chance.randrange(64) * len(block))

    mount.options += ("cache_size=8M",)
    mount.start()
    return write


def cold_mount(mount: Stagefs, commits: int) -> Action:
    def start_afresh() -> None:
        mount.stop()
        shutil.rmtree(mount.state)
        mount.start()

    mount.start()
    for number in range(commits):
        (mount.path / str(number)).write_text("1")
        mount.drain()
    return start_afresh


CASES: list[tuple[str, Workload, str, int, str]] = [
    ("small", of_race(race.small), "s3", 1000, "files"),
    ("safe_save", safe_save, "s3", 250, "files"),
    ("rename_dir", of_race(race.rename_dir), "s3", 2000, "files"),
    ("rename_found", rename_found, "s3", 2000, "files"),
    ("big_write", big_write, "s3", 200, "MiB"),
    ("big_read", big_read, "s3", 200, "MiB"),
    ("restore", of_race(race.restore), "s3", 1000, "files"),
    ("backlog", backlog, "s3", 2000, "files"),
    ("listing", listing, "s3", 2000, "names"),
    ("listing", listing, "ftp", 10_000, "names"),
    ("link_dest", link_dest, "dir", 30, "days"),
    ("rewrite", rewrite, "dir", 100, "MiB"),
    ("cold_mount", cold_mount, "ftp", 100, "commits"),
]


@dataclass
class Cost:
    seconds: float
    memory: float
    requests: int


def measure(workload: Workload, kind: str, size: int) -> Cost:
    """A new daemon does the measured part, so that the preparation does not count."""
    with fresh_store(kind) as (store, exits):
        mount = Stagefs(store)
        exits.callback(mount.close)
        action = workload(mount, size)
        mount.stop()
        mount.start()
        with Watch() as watch:
            action()
            mount.drain()
        return Cost(watch.seconds, mount.peak_memory(), sum(mount.status()["requests"].values()))


def compare(one: float, ten: float, form: str) -> str:
    return f"{one:{form}} to {ten:{form}} (×{ten / one:.1f})"


def growth(names: list[str]) -> str:
    rows = []
    for name, workload, kind, size, unit in CASES:
        if names and name not in names:
            continue
        one, ten = (measure(workload, kind, size * factor) for factor in (1, 10))
        rows.append([name, kind if kind == "dir" else kind.upper(), f"{size:,} {unit}"])
        rows[-1].append(compare(one.seconds, ten.seconds, ".2f"))
        rows[-1].append(compare(one.memory, ten.memory, ".0f"))
        rows[-1].append(compare(one.requests, ten.requests, ","))
        print(rows[-1], file=sys.stderr)
    return table(["Workload", "Store", "Size", "Seconds", "Peak memory in MiB", "Requests"], rows)
