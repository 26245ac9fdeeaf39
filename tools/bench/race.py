"""Six workloads on stagefs and its peers, until the store has everything."""

import math
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rig import Bindfs, Mount, Rclone, S3fs, Stagefs, Watch, fresh_store, table

MIB = 1 << 20
BIG = 512
Files = dict[str, bytes]
# A workload prepares a mount, and returns the timed part and the sizes that the store must get.
Prepared = tuple[Callable[[], object], dict[str, int]]
Workload = Callable[[Mount, int], Prepared]


def small_files(count: int, top: str, folders: int = 20) -> Files:
    chance = random.Random(count)
    sizes = [chance.randint(200, 16000) for _ in range(count)]
    return {f"{top}/{n % folders}/{n}": chance.randbytes(size) for n, size in enumerate(sizes)}


def sizes_of(files: Files) -> dict[str, int]:
    return {name: len(data) for name, data in files.items()}


def write_all(mount: Mount, files: Files) -> None:
    for folder in sorted({os.path.dirname(name) for name in files}):
        os.makedirs(mount.path / folder)
    for name, data in files.items():
        (mount.path / name).write_bytes(data)


def small(mount: Mount, count: int) -> Prepared:
    files = small_files(count, "new")
    mount.start()
    return lambda: write_all(mount, files), sizes_of(files)


def safe_save(mount: Mount, count: int) -> Prepared:
    files = {name.replace("/", "."): data for name, data in small_files(count // 4, "f").items()}

    def save() -> None:
        for name, data in files.items():
            with open(mount.path / f"{name}~", "wb", buffering=0) as file:
                file.write(data)
                os.fsync(file)
            os.rename(mount.path / f"{name}~", mount.path / name)

    mount.start()
    return save, sizes_of(files)


def rename_dir(mount: Mount, count: int) -> Prepared:
    mount.start()
    write_all(mount, small_files(count, "old"))
    mount.drain()
    expected = sizes_of(small_files(count, "new"))
    return lambda: os.rename(mount.path / "old", mount.path / "new"), expected


def big_write(mount: Mount, _: int, mib: int = BIG) -> Prepared:
    block = random.randbytes(MIB)

    def write() -> None:
        with open(mount.path / "big", "wb") as file:
            file.writelines([block] * mib)

    mount.start()
    return write, {"big": mib * MIB}


def big_read(mount: Mount, _: int, mib: int = BIG) -> Prepared:
    block = random.randbytes(MIB)

    def read() -> None:
        with open(mount.path / "big", "rb") as file:
            if not all(file.read(MIB) == block for _ in range(mib)):
                raise RuntimeError("wrong bytes were read")

    mount.server.put("big", block * mib)
    mount.start()
    return read, {"big": mib * MIB}


def restore(mount: Mount, count: int) -> Prepared:
    files = small_files(count, "tree")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(mount.server.put, files, files.values()))
    mount.start()
    copy = ["cp", "-r", f"{mount.path}/tree", f"{mount.store.work}/copy"]
    return lambda: subprocess.run(copy, check=True), sizes_of(files)


WORKLOADS: list[Workload] = [small, safe_save, rename_dir, big_write, big_read, restore]
SETTINGS = [("s3", 0, 1000), ("s3", 20, 400), ("ftp", 0, 1000), ("ftp", 20, 400)]


@dataclass
class Result:
    app: float
    store: float
    requests: float  # for each file


def run_once(
    system: type[Mount], workload: Workload, setting: tuple[str, int, int], *options: str
) -> Result:
    kind, rtt, count = setting
    with fresh_store(kind, rtt) as (store, exits):
        mount = system(store, *options)
        exits.callback(mount.close)
        work, expected = workload(mount, count)
        os.sync()
        before = store.requests()
        with Watch() as whole:
            with Watch() as app:
                work()
            mount.drain()
        requests = store.requests() - before
        if store.sizes() != expected:
            raise RuntimeError(f"{system.__name__} has left other files on the store")
        return Result(app.seconds, whole.seconds, requests / len(expected))


def measure(
    system: type[Mount], workload: Workload, setting: tuple[str, int, int], runs: int, *options: str
) -> Result:
    results = [run_once(system, workload, setting, *options) for _ in range(runs)]
    median = Result(
        statistics.median(result.app for result in results),
        statistics.median(result.store for result in results),
        statistics.median(result.requests for result in results),
    )
    print(*setting, workload.__name__, system.__name__, median, file=sys.stderr)
    return median


def chart(ratios: dict[str, dict[str, float]]) -> str:
    """Bars on a logarithmic scale, a group for each workload."""
    colours = ["#1f6fb2", "#7db8e8", "#c2570c", "#f2b27c"]
    parts = ['<rect width="760" height="480" fill="#fff"/>']

    def x_of(ratio: float) -> float:
        return 190 + 72 * math.log2(min(max(ratio, 0.5), 128))

    def label(x: float, y: float, text: str, anchor: str = "start") -> None:
        parts.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>')

    label(10, 20, "The fastest peer's time divided by that of stagefs")
    for tick in (0.5, 1, 2, 4, 8, 16, 32, 64, 128):
        stroke = "#000" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x_of(tick):.0f} 56V454" stroke="{stroke}"/>')
        label(x_of(tick), 470, f"{tick:g}", "middle")
    for column, (setting, by_workload) in enumerate(ratios.items()):
        fill = f'fill="{colours[column]}"'
        parts.append(f'<rect x="{190 + 120 * column}" y="33" width="11" height="11" {fill}/>')
        label(206 + 120 * column, 43, setting)
        for row, (workload, ratio) in enumerate(by_workload.items()):
            y, (left, right) = 62 + 66 * row + 14 * column, sorted([x_of(1), x_of(ratio)])
            box = f'x="{left:.0f}" y="{y}" width="{right - left:.0f}" height="12"'
            parts.append(f"<rect {box} {fill}/>")
            label(right + 5, y + 11, f"{ratio:.1f}")
            if column == 0:
                label(10, y + 32, workload)
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 480" font-size="13"'
    return "\n".join([f'{head} font-family="sans-serif">', *parts, "</svg>\n"])


def readback(runs: int) -> str:
    """What it costs to read uploads back on plain FTP."""
    rows = []
    writing: list[Workload] = [small, safe_save, big_write]
    for setting in (each for each in SETTINGS if each[0] == "ftp"):
        for workload in writing:
            size, auto = (
                measure(Stagefs, workload, setting, runs, f"verify={how}").store
                for how in ("size", "auto")
            )
            times = [f"{size:.2f}", f"{auto:.2f}", f"{auto / size:.1f}"]
            rows.append([f"FTP, {setting[1]} ms", workload.__name__, *times])
    return table(["Store", "Workload", "`verify=size`", "Default", "Ratio"], rows)


def race(runs: int) -> tuple[str, str]:
    """Returns tables, and a chart in SVG."""
    rows, costs = [], []
    ratios: dict[str, dict[str, float]] = {}
    for setting in SETTINGS:
        kind, rtt, _ = setting
        name = f"{kind.upper()}, {rtt} ms"
        for workload in WORKLOADS:
            ours, rclone = (measure(each, workload, setting, runs) for each in (Stagefs, Rclone))
            peers = [rclone]
            if (kind, rtt) == ("s3", 0):
                peers.append(measure(S3fs, workload, setting, runs))
            ratio = min(peer.store for peer in peers) / ours.store
            ratios.setdefault(name, {})[workload.__name__] = ratio
            times = [f"{result.store:.2f}" for result in (ours, *peers)] + [""] * (2 - len(peers))
            rows.append([name, workload.__name__, f"{ours.app:.3f}", *times, f"{ratio:.1f}"])
            if rtt:
                counts = [f"{result.requests:.2f}" for result in (ours, rclone)]
                costs.append([kind.upper(), workload.__name__, *counts])
    local = measure(Bindfs, small, ("dir", 0, 1000), runs)
    head = ["Store", "Workload", "stagefs, application", "stagefs", "rclone", "s3fs", "Ratio"]
    text = table(head, rows) + f"\n`small` takes {local.app:.3f} s on bindfs over a local disk.\n\n"
    text += table(["Requests for each file", "Workload", "stagefs", "rclone"], costs)
    return text, chart(ratios)
