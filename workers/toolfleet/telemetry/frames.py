"""Tells the app's own code from toolfleet's and from libraries', so that a message can name the line to fix."""

import sysconfig
from pathlib import PurePath

TOOLFLEET_FOLDER = f"{PurePath(__file__).parents[1]}/"
# "<" starts the name of code that has no file, such as "<frozen importlib._bootstrap>".
_NOT_THE_APP = ("<", TOOLFLEET_FOLDER, *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")))


def is_app_file(filename: str) -> bool:
    return not filename.startswith(_NOT_THE_APP)
