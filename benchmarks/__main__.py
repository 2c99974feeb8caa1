"""Times one worker process and its peers draining a backlog, in interleaved rounds, on private Kafka and Redis."""

import argparse
import asyncio
import os
import platform
import signal
import sys
import tempfile
import uuid
from pathlib import Path

import psutil

from benchmarks.contenders import CONTENDERS, Contender
from benchmarks.drain import drain
from benchmarks.figures import BenchError, Figures
from benchmarks.report import table
from benchmarks.trial import Trial
from benchmarks.workloads import WORKLOADS
from scripts.stack import Kafka, Redis, Unavailable


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse() -> argparse.Namespace:
    names = [contender.name for contender in CONTENDERS]
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--calls", type=positive, default=50_000, help="size of the backlog")
    parser.add_argument("--rounds", type=positive, default=5, help="trials of each contender that count")
    parser.add_argument("--workload", choices=WORKLOADS, default="noop", help="what each call does")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="contenders to run")
    parser.add_argument("--cold", action="store_true", help="leave out the round that warms up Kafka's JVM")
    return parser.parse_args()


def measure(contenders: list[Contender], options: argparse.Namespace, folder: Path) -> dict[str, list[Figures]]:
    results: dict[str, list[Figures]] = {contender.name: [] for contender in contenders}
    with Kafka(folder / "kafka", full_speed=True) as kafka, Redis(folder / "redis") as redis:
        servers = [psutil.Process(server.process.pid) for server in (kafka, redis)]
        for number in range(1 if options.cold else 0, options.rounds + 1):
            first = number % len(contenders)  # Rotated, so that nobody always runs first.
            for contender in contenders[first:] + contenders[:first]:
                calls = options.calls * contender.backlog_factor
                trial = Trial(kafka.bootstrap, redis.url, f"bench-{uuid.uuid4().hex[:8]}", options.workload, calls)
                figures = asyncio.run(drain(contender, trial, servers, folder / "trial.log"))
                label = f"round {number}" if number else "warm-up"
                print(f"{label}: {contender.name} {figures.calls_per_second:,.0f} calls/s", file=sys.stderr)
                if number:
                    results[contender.name].append(figures)
    return results


def main() -> None:
    options = parse()
    contenders = [contender for contender in CONTENDERS if contender.name in options.only]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped then too.
    try:
        with tempfile.TemporaryDirectory(prefix="toolfleet-bench-") as folder:
            results = measure(contenders, options, Path(folder))
    except (BenchError, Unavailable) as error:
        sys.exit(str(error))
    print(f"\nWorkload {options.workload}, {options.calls:,} calls, median (range) of {options.rounds} rounds.")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores shared with the servers.")
    print(f"\n{table(results)}\n")
    for contender in contenders:
        print(f"- {contender.name}: {contender.does}.")


if __name__ == "__main__":
    main()
