"""Runs tensormount and its peers in turn, checks their values, and prints Markdown tables."""

import argparse
import os
import re
import statistics
import sys
import tempfile
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import chart
from data import MIB
from merge_rows import merges
from remote_rows import remote
from rows import Row, all_rows
from runs import Contender, Sample, run

SHORT_SECONDS, STOLEN_SHARE, TRIES = 2, 0.05, 5


@dataclass(frozen=True)
class Figures:
    name: str
    warm_up: Sample
    seconds: list[float]
    with_writes: bool

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def time(self) -> str:
        return f"{self.median * 1000:,.0f} ({min(self.seconds) * 1000:,.0f}–{max(self.seconds) * 1000:,.0f})"

    def memory(self) -> str:
        daemon = f" + {self.warm_up.daemon_peak / MIB:.0f}" if self.warm_up.daemon_peak else ""
        wrote = f"; writes {self.warm_up.written / MIB:,.1f}" if self.with_writes else ""
        fetched = f"; fetches {self.warm_up.fetched / MIB:,.1f}" if self.warm_up.fetched else ""
        return f"{self.warm_up.client_peak / MIB:,.0f}{daemon}{wrote}{fetched}"


def run_undisturbed(contender: Contender) -> Sample:
    """A host that limits a virtual machine stops it for part of every tenth of a second, in spells that can
    cover a whole short run. Such a run is repeated. A long one gets its share of them either way."""
    for _ in range(TRIES):
        sample = run(contender, watch_memory=False)
        if sample.seconds > SHORT_SECONDS or sample.stolen <= STOLEN_SHARE * sample.seconds:
            break
    return sample


def measure(row: Row, rounds: int, baselines: dict[str, list[Figures]]) -> list[Figures]:
    known = baselines.get(row.baseline, [])
    contenders = row.contenders()[: 1 if known else None]
    figures = [
        Figures(contender.name, run(contender, watch_memory=True), [], row.writes) for contender in contenders
    ]
    if (
        row.same_values
        and any(each.value is None for each in contenders)
        and len({each.warm_up.value for each in figures}) > 1
    ):
        sys.exit(f"the values differ in '{row.work}'")
    for _ in range(rounds):
        for contender, each in zip(contenders, figures, strict=True):
            each.seconds.append(run_undisturbed(contender).seconds)
    if row.baseline:
        baselines.setdefault(row.baseline, figures[1:])
    return figures + known


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def judged(ratio: float, target: float) -> tuple[str, str]:
    return f"{ratio:.2f}" if ratio <= target else f"{ratio:.2f}, missed", f"{target:g}"


def report(rows: list[Row], rounds: int) -> list[tuple[str, float, float]]:
    print_row("Work", "Ours, ms", "Baseline, ms", "Ratio", "Target", "Our MiB", "Its MiB", "Others, ms; MiB")
    print_row(*["---"] * 8)
    bars = []
    baselines: dict[str, list[Figures]] = {}
    for row in rows:
        ours, baseline, *others = measure(row, rounds, baselines)
        ratio = ours.median / baseline.median
        rest = "<br>".join(f"{other.name} {other.time()}; {other.memory()}" for other in others)
        against = (
            f"{baseline.name} {baseline.time()}" if not row.growth else f"{baseline.name}: {baseline.time()}"
        )
        print_row(
            row.work, ours.time(), against, *judged(ratio, row.target), ours.memory(), baseline.memory(), rest
        )
        if row.disk:
            size, target = row.disk
            taken = [f"{each.warm_up.disk_peak / MIB:,.0f} MiB" for each in (ours, baseline)]
            print_row(
                "Peak disk for it, over its size",
                *taken,
                *judged(ours.warm_up.disk_peak / size, target),
                "",
                "",
                "",
            )
        if not row.growth:
            bars.append((f"{row.work}\nagainst {baseline.name}", ratio, row.target))
    return bars


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True, type=os.path.abspath)
    parser.add_argument("--probe", required=True, type=os.path.abspath, help="built from probe.c")
    parser.add_argument("--new-program", type=os.path.abspath, help="one built with libfuse 3.18")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="a regular expression for the rows to run")
    parser.add_argument("--folder", help="where to put up to 30 GiB of data (default: the temporary folder)")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this image")
    options = parser.parse_args()

    rows = [
        *all_rows(options.program, options.probe, options.new_program),
        *merges(options.program),
        *remote(options.program),
    ]
    rows = [row for row in rows if re.search(options.only, row.work)]
    with tempfile.TemporaryDirectory(dir=options.folder) as folder, chdir(folder):
        os.mkdir("mnt")
        bars = report(rows, options.rounds)
    if options.chart:
        chart.draw(options.chart, bars)


if __name__ == "__main__":
    main()
