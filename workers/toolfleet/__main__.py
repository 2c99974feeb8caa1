"""The start of the `toolfleet` command."""

import gc


def main() -> None:
    # Imports make many objects and no garbage: collecting as often as the default takes a fifth of a start.
    gc.set_threshold(50_000, 10, 10)
    from toolfleet import cli

    gc.freeze()
    cli.main()


if __name__ == "__main__":
    main()
