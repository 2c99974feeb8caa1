"""Measures toolfleet against its targets and its peers, in interleaved rounds, on private Kafka and Redis."""

import argparse
import contextlib
import json
import logging
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import uvloop

from benchmarks import machine
from benchmarks.figures import Figures, Results
from benchmarks.plot import plot
from benchmarks.report import report, rewrite
from benchmarks.rig import Rig
from benchmarks.sections import SECTIONS, WARM_UP, Step
from scripts.environment import ROOT
from scripts.stack import Kafka, Redis, Unavailable

PAGE = ROOT / "docs" / "performance.md"
PLOT = PAGE.with_suffix(".svg")
SAVED = ROOT / ".cache" / "bench.json"
TRIALS = [f"{section}/{step.name}" for section, steps in SECTIONS.items() for step in steps]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse() -> argparse.Namespace:
    names = sorted({step.name for steps in SECTIONS.values() for step in steps})
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--sections", nargs="*", choices=SECTIONS, default=list(SECTIONS), help="default: all")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="TRIAL", help=", ".join(names))
    parser.add_argument("--rounds", type=positive, default=3, help="default: 3")
    parser.add_argument("--cold", action="store_true", help="leave out the trials that warm up Kafka's JVM")
    parser.add_argument("--keep", action="store_true", help="keep the last run's figures for trials not run now")
    parser.add_argument("--write", action="store_true", help="rewrite the figures and plot of docs/performance.md")
    options = parser.parse_args()
    if options.keep and not SAVED.exists():
        parser.error("--keep needs an earlier run")
    if not any(step.name in options.only for s in options.sections for step in SECTIONS[s]) and not options.keep:
        parser.error("these sections have no such trial")
    return options


def attempt(rig: Rig, step: Step, label: str) -> Figures | None:
    """A failure is shown and costs only its own trial."""
    start = time.monotonic()
    try:
        figures: Figures = uvloop.run(step.run(rig))
    except Exception:
        print(f"{label} FAILED\n{traceback.format_exc()}", file=sys.stderr)
        return None
    shown = ", ".join(f"{name} {value:,.1f}" for name, value in figures.items())
    print(f"{label} ({time.monotonic() - start:.0f} s): {shown}", file=sys.stderr)
    return figures


def measure(rig: Rig, section: str, steps: list[Step], rounds: int) -> Results:
    """Leaves out a trial that failed in any round, so that the others' rounds still pair up."""
    results: Results = {f"{section}/{step.name}": [] for step in steps}
    for number in range(rounds):
        first = number * len(steps) // rounds  # Rotated, so that nobody always runs first.
        for step in steps[first:] + steps[:first]:
            name = f"{section}/{step.name}"
            if name not in results or (step.once and number != rounds // 2):
                continue
            if figures := attempt(rig, step, f"round {number + 1}: {name}"):
                results[name].append(figures)
            else:
                del results[name]
    return results


def run(options: argparse.Namespace, results: Results, folder: Path) -> str:
    """Replaces the figures of the chosen trials, saving them after each section. Returns the machine's description."""
    prompt_deletion = {"log.segment.delete.delay.ms": 0}
    with Kafka(folder / "kafka", prompt_deletion, full_speed=True) as kafka, Redis(folder / "redis") as redis:
        rig, description = Rig(kafka, redis, folder), machine.describe(redis.url)
        for step in () if options.cold else WARM_UP:
            attempt(rig, step, f"warm-up: {step.name}")
        for section in options.sections:
            steps = [step for step in SECTIONS[section] if step.name in options.only]
            for step in steps:
                results.pop(f"{section}/{step.name}", None)
            results |= measure(rig, section, steps, options.rounds)
            SAVED.parent.mkdir(exist_ok=True)
            SAVED.write_text(json.dumps({"machine": description, "results": results}, indent=1))
    return description


def prepare_process() -> None:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # It logs each retry on a topic that is brand new.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped then too.
    with contextlib.suppress(ValueError):  # Peers open a Redis connection for each call in flight.
        resource.setrlimit(resource.RLIMIT_NOFILE, (10_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def main() -> None:
    options = parse()
    saved = json.loads(SAVED.read_text() if options.keep else "{}")
    description, results = saved.get("machine", ""), saved.get("results", {})
    prepare_process()
    try:
        if options.sections:
            with tempfile.TemporaryDirectory(prefix="toolfleet-bench-") as folder:
                description = run(options, results, Path(folder))
    except Unavailable as error:
        sys.exit(str(error))
    print(f"\n{report(results, description)}")

    missing = [name for name in TRIALS if name not in results]
    if options.write:
        if missing:
            sys.exit(f"The page is unchanged: no figures for {', '.join(missing)}. Run those with --keep.")
        PAGE.write_text(rewrite(PAGE.read_text(), report(results, description, PLOT.name)))
        PLOT.write_text(plot(results))
    chosen = {f"{section}/{name}" for section in options.sections for name in options.only}
    if failed := chosen.intersection(missing):
        sys.exit(f"Failed, for the reasons above: {', '.join(sorted(failed))}.")


if __name__ == "__main__":
    main()
