"""Measures stagefs, and prints tables in Markdown."""

import argparse
from pathlib import Path

import growth
import race
import scale

PARTS = ["race", "readback", "scale", "history", "large", "growth"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--runs", type=int, default=3, help="of each workload in the race")
    parser.add_argument("--chart", type=Path, help="write the race's chart to this SVG file")
    parser.add_argument("--files", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--large", type=int, default=6144, metavar="MIB")
    workloads = sorted({case[0] for case in growth.CASES})
    parser.add_argument("--grow", nargs="+", default=[], choices=workloads, help="only these")
    chosen = parser.parse_args()
    if not set(chosen.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    if any(count % scale.FOLDER or count <= 0 for count in chosen.files):
        parser.error(f"--files takes multiples of {scale.FOLDER}")
    for part in chosen.parts or PARTS:
        if part == "race":
            text, chart = race.race(chosen.runs)
            if chosen.chart:
                chosen.chart.write_text(chart)
        elif part == "readback":
            text = race.readback(chosen.runs)
        elif part == "growth":
            text = growth.growth(chosen.grow)
        elif part == "scale":
            text = scale.scale(chosen.files)
        else:
            text = scale.history(chosen.events) if part == "history" else scale.large(chosen.large)
        print(text, flush=True)


if __name__ == "__main__":
    main()
