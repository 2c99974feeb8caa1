"""`make test`: runs pytest on the stack that is up, or else on one of its own."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scripts.stack import Stack, Unavailable

_FAILED, _NONE_SELECTED = 1, 5  # of pytest's exit codes


@contextlib.contextmanager
def servers(fallback: bool) -> Iterator[dict[str, str]]:
    """Yields the variables that tell tests/conftest.py which servers to use."""
    if Stack().addresses():
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="toolfleet-stack-") as folder:
        stack = Stack(Path(folder))
        try:
            print("Starting Apache Kafka and Redis for this run", flush=True)
            stack.up()
        except Unavailable as error:
            if not fallback:
                sys.exit(f"This run needs real Apache Kafka and Redis. {error}")
            warning = (
                f"NOT TESTED ON APACHE KAFKA AND REDIS. {error}\n"
                "Tests that the embedded broker and ledger can serve use those, and the rest count as skipped."
            )
            print(warning, flush=True)
            yield {"TEST_NO_KAFKA": "1"}
            print(warning)
        else:
            yield {"TEST_STACK": folder}
        finally:
            stack.down()


def run_pytest(arguments: list[str], environment: dict[str, str]) -> int:
    with subprocess.Popen([sys.executable, "-m", "pytest", "-ra", *arguments], env=environment) as pytest:
        try:
            return pytest.wait()
        except KeyboardInterrupt:
            # A terminal signals pytest too. Either way, let it end its own private servers.
            with contextlib.suppress(subprocess.TimeoutExpired):
                return pytest.wait(5)
            pytest.send_signal(signal.SIGINT)
            return pytest.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.", allow_abbrev=False)
    parser.add_argument("--no-fallback", action="store_true", help="fail where real servers cannot be had")
    options, for_pytest = parser.parse_known_args()
    # SIGINT too: a shell ignores it in a background job, and the tests' own processes would inherit that.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # So that the servers are stopped then too.
    inherited = {name: value for name, value in os.environ.items() if name not in ("TEST_NO_KAFKA", "TEST_STACK")}
    with servers(fallback=not options.no_fallback) as variables:
        # More workers than cores, since the tests mostly wait.
        together = ["-m", "not alone", "-n", "3", "--dist", "worksteal"]
        codes = []
        for selection in (["-m", "alone"], together):
            codes.append(run_pytest([*selection, *for_pytest], inherited | variables))
            if codes[-1] not in (0, _FAILED, _NONE_SELECTED):
                break
        return max((code for code in codes if code != _NONE_SELECTED), key=abs, default=_NONE_SELECTED)


if __name__ == "__main__":
    sys.exit(main())
