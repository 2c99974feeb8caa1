"""The app's own modules: their files, and which imports which."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

Stamp = tuple[int, int] | None
_NOT_THE_APPS = {"__main__", "__mp_main__", "toolfleet", "toolfleet_contracts"}


def stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


@dataclass(slots=True)
class AppModule:
    module: ModuleType
    path: Path
    stamp: Stamp
    imports: set[str]


class AppModules:
    """Remembers each module's file and imports as they were when it was first seen."""

    def __init__(self) -> None:
        self.known: dict[str, AppModule] = {}
        self._foreign: set[str] = set()
        self._library = sysconfig.get_path("stdlib")

    def scan(self) -> None:
        modules = sys.modules.copy()
        self.known = {name: source for name, source in self.known.items() if modules.get(name) is source.module}
        for name in modules.keys() - self._foreign - self.known.keys():
            module = modules[name]
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            if isinstance(file, str) and name.partition(".")[0] not in _NOT_THE_APPS and self._editable(Path(file)):
                path = Path(file)
                self.known[name] = AppModule(module, path, stamp(path), set(_imports(module, path)) - {name})
            else:
                self._foreign.add(name)

    def reachable(self, name: str) -> set[str]:
        """This module and all that it imports, however indirectly."""
        found, fresh = set[str](), {name}
        while fresh := fresh & self.known.keys() - found:
            found |= fresh
            fresh = {imported for each in fresh for imported in self.known[each].imports}
        return found

    def with_importers(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        while more := {name for name, source in self.known.items() if source.imports & found} - found:
            found |= more
        return found

    def _editable(self, path: Path) -> bool:
        installed = {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(self._library)
        return path.suffix == ".py" and not installed


def _imports(module: ModuleType, path: Path) -> Iterator[str]:
    named = [module.__name__]  # a module needs its packages
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                named += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), module.__package__)
                    named += [f"{base}.{alias.name}" for alias in node.names]
    for name in named:
        parts = name.split(".")
        yield from (".".join(parts[: length + 1]) for length in range(len(parts)))
