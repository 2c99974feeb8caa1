"""Finds the toolbox that `module:attribute` names."""

import importlib
import sys
import traceback
from pathlib import Path

from toolfleet.errors import UsageError
from toolfleet.telemetry.frames import is_app_file
from toolfleet.tools.toolbox import Toolbox


def load_app(app: str) -> Toolbox:
    """Import from the current folder. Whatever goes wrong is one line that says where."""
    module_name, _, attribute = app.partition(":")
    if not attribute or not all(part.isidentifier() for part in module_name.split(".")) or module_name.endswith(".py"):
        guess = module_name.removesuffix(".py").strip("./").replace("/", ".") or "myapp"
        raise UsageError(f"APP must be module:attribute, such as {guess}:{attribute or 'tools'}")
    folder = make_current_folder_importable()
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise UsageError(
                f"there is no module {module_name} in {folder}; run from the folder that holds it"
            ) from None
        raise UsageError(f"cannot import {module_name}: {describe_failure(error)}; fix that and start again") from error
    toolbox = getattr(module, attribute, None)
    if not isinstance(toolbox, Toolbox):
        found = [name for name, value in vars(module).items() if isinstance(value, Toolbox)]
        fix = f"use {module_name}:{found[0]}" if found else f"add `{attribute} = Toolbox()` to it"
        raise UsageError(f"{module_name} has no Toolbox named {attribute}; {fix}")
    return toolbox


def make_current_folder_importable() -> str:
    """Returns the folder. An installed command, unlike `python -m`, does not look there by itself."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    return folder


def describe_failure(error: BaseException) -> str:
    """An exception and the last line of the user's own code that it passed through."""
    text = " ".join(f"{type(error).__name__}: {error}".split())
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_app_file(frame.filename)]
    return f"{text} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else text
