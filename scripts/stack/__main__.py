"""`make stack-up` and `make stack-down`."""

import argparse
import sys

from scripts.stack import Stack, Unavailable


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.stack", description=__doc__)
    parser.add_argument("action", choices=["up", "down"])
    stack = Stack()
    if parser.parse_args().action == "down":
        stack.down()
        print("Kafka and Redis are stopped, and their data is deleted.")
        return
    try:
        stack.up()
    except (Unavailable, RuntimeError) as error:
        sys.exit(str(error))
    print(f"Kafka and Redis are up.\n{stack.env_file.read_text()}To use them: set -a; . .stack/env; set +a")


if __name__ == "__main__":
    main()
