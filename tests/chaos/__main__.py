"""Sends calls to a fleet on private Kafka and Redis servers, breaks things meanwhile, and checks the promises."""

import argparse
import logging
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from scripts.stack import Unavailable
from tests.chaos.faults import FAULTS
from tests.chaos.run import run


def _at_least(least):
    def whole_number(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more")
        return int(text)

    return whole_number


def main():
    parser = argparse.ArgumentParser("make chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="default: a new one")
    for flag, least, default, meaning in (
        ("--calls", 1, 200_000, "send at least so many"),
        ("--faults", 1, 200, "every kind once, and the rest by weight"),
        ("--seconds", 1, 3000, "spread the calls and the faults over this time"),
        ("--workers", 3, 3, "the fleet's usual size"),
    ):
        parser.add_argument(flag, type=_at_least(least), default=default, help=f"{meaning}; default: {default}")
    parser.add_argument("--with-release", action="store_true", help="upgrade half way through the run, not early")
    parser.add_argument("--only", action="append", choices=FAULTS, metavar="FAULT", help="no other kinds; repeatable")
    options = parser.parse_args()
    if options.calls < 50 * options.seconds:
        parser.error("faults need 50 calls a second to land on: raise --calls or lower --seconds")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the servers are stopped then too

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # the approver's, through each outage
    folder, keep = Path(tempfile.mkdtemp(prefix=f"toolfleet-chaos-{options.seed}-")), True
    sizes = {"calls": options.calls, "fault_count": options.faults, "seconds": options.seconds}
    choices = {"kinds": options.only or FAULTS} | ({"upgrade_at": 0.5} if options.with_release else {})
    try:
        report = run(folder, seed=options.seed, workers=options.workers, say=_say, **sizes, **choices)
        _say(f"\n{report}")
        keep = not report.passed
        return 0 if report.passed else 1
    except Unavailable as error:
        keep = False
        return f"A chaos run needs real Apache Kafka and Redis. {error}"
    except KeyboardInterrupt:
        return 130
    finally:
        if keep:
            _say(f"The run's files are in {folder}")
        else:
            shutil.rmtree(folder)


def _say(text):
    print(f"{text}\n", end="", flush=True)  # one write, since the lanes share the terminal


if __name__ == "__main__":
    sys.exit(main())
