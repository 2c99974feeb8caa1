"""Imports an app's changed modules again, and can undo that.

They are imported as new modules, not in place, so that a running call keeps its old globals and a broken edit leaves
nothing half done.
"""

import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary, WeakSet

from toolfleet.tools import Toolbox
from toolfleet.tools.define.ownership import replaced
from toolfleet.tools.define.registry import Contents, Inclusion, every_registry
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.loading import load_app
from toolfleet.worker.app.modules import AppModules, Stamp, stamp

_unlinked: WeakKeyDictionary[ModuleType, ModuleType] = WeakKeyDictionary()


class Reloader:
    def __init__(self, app: str, loaded: Toolbox) -> None:
        self.toolbox = Toolbox(providers=())
        """What the worker serves. The app's own toolbox is a new one whenever its module is."""
        self.toolbox.include(loaded)
        self._app = app
        self._modules = AppModules()
        self._modules.scan()
        self._suspects: set[Path] = set()  # set for as long as the last edit is broken
        self._last = self._tried = self._look()

    def due(self) -> bool:
        """Whether files have changed, and stayed so since the last look: an editor may be halfway through saving."""
        earlier, self._last = self._last, self._look()
        if self._last != earlier or self._last == self._tried:
            return False
        self._tried = self._last
        return bool(self._suspects or self._changed())

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Calls see the old tools until the block ends, and go on seeing them if the import or the block raises."""
        root, before = self.toolbox.registry, self._modules.known.copy()
        tools, modules = self.toolbox.registry.tools(), sys.modules.copy()
        saved = [(r, r.contents, r.index.copy(), list(r.includers)) for r in every_registry]
        with root.frozen():
            try:
                for registry, contents, _, _ in saved:
                    registry.contents = Contents(contents.own.copy(), contents.parts.copy())
                loaded = self._import()
                root.contents = Contents(parts=[Inclusion(loaded.registry, "", None)])
                _keep_precedence(tools, loaded)
                yield
            except BaseException as error:
                self._modules.scan()
                known = self._modules.known
                self._suspects = {source.path for source in known.values()} | _files_in(error)
                for name in [name for name in known if known[name].module is not modules.get(name)]:
                    _forget(name)
                for name, source in before.items():
                    _remember(name, source.module)
                self._modules.known = before
                for registry, contents, index, includers in saved:
                    registry.contents, registry.index, registry.includers = contents, index, WeakSet(includers)
                self._tried = {path: self._tried.get(path, now) for path, now in self._look().items()}
                raise
        self._suspects = set()

    def _look(self) -> dict[Path, Stamp]:
        self._modules.scan()
        paths = {source.path for source in self._modules.known.values()} | self._suspects
        if self._suspects:  # the fix may be in a file that nothing has imported yet
            paths |= {path for folder in {path.parent for path in paths} for path in folder.glob("*.py")}
        return {path: stamp(path) for path in paths}

    def _changed(self) -> set[str]:
        return {name for name, source in self._modules.known.items() if stamp(source.path) != source.stamp}

    def _import(self) -> Toolbox:
        app_modules, main = self._modules, self._app.partition(":")[0]
        changed, reachable, owners = self._changed(), app_modules.reachable(main), _owners()
        stale = app_modules.with_importers(changed)
        while more := _bound_to(stale) & app_modules.known.keys() - stale:
            stale = app_modules.with_importers(stale | more)
        # Plugins that were found by name at run time, which no import statement will bring back.
        plugins = [name for name in sorted(stale & owners - reachable) if app_modules.known[name].path.exists()]
        for name in changed:
            with suppress(OSError):  # bytecode is matched by size and whole seconds, so a quick edit would go unseen
                Path(cache_from_source(str(app_modules.known[name].path))).unlink()
        self._drop(stale)
        importlib.invalidate_caches()
        loaded = load_app(self._app)
        for name in plugins:
            importlib.import_module(name)
        app_modules.scan()
        for source in app_modules.known.values():  # as they were before the import: one may have been saved during it
            source.stamp = self._tried.get(source.path, source.stamp)
        no_longer_imported = reachable - app_modules.reachable(main)
        self._drop(app_modules.with_importers(owners & app_modules.known.keys()) & no_longer_imported)
        return loaded

    def _drop(self, names: set[str]) -> None:
        """Forget these modules, and take back what they registered."""
        gone = {self._modules.known[name].module for name in names}
        for name in names:
            _forget(name)
        registries = [registry for registry in every_registry if registry is not self.toolbox.registry]
        for registry in registries:
            own, parts = registry.contents.own, registry.contents.parts
            kept = {name: tuple(t for t in tools if t.provenance.owner not in gone) for name, tools in own.items()}
            registry.contents = Contents(
                {name: tools for name, tools in kept.items() if tools}, [p for p in parts if p.owner not in gone]
            )
        for registry in registries:
            registry.reindex()


def _owners() -> set[str]:
    owners = [part.owner for registry in every_registry for part in registry.contents.parts]
    owners += [t.provenance.owner for r in every_registry for tools in r.contents.own.values() for t in tools]
    return {owner.__name__ for owner in owners if owner is not None}


def _bound_to(stale: set[str]) -> set[str]:
    """The modules that put something in a toolbox of a stale module, or include one."""
    doomed = [
        r for r in every_registry if r.owner is not None and r.owner.__name__ in stale and r.owner not in replaced
    ]
    owners = [part.owner for registry in doomed for part in registry.contents.parts]
    owners += [tool.provenance.owner for r in doomed for tools in r.contents.own.values() for tool in tools]
    owners += [part.owner for registry in every_registry for part in registry.inclusions if part.registry in doomed]
    return {owner.__name__ for owner in owners if owner is not None}


def _keep_precedence(before: list[Tool], loaded: Toolbox) -> None:
    """Saving a file must not put its tools ahead of other modules' scopes. Among its own, its order decides."""
    ranks = {(tool.name, tool.scope): tool.provenance.rank for tool in before}
    for name in loaded.names():
        again = [tool for tool in loaded.registry.candidates(name) if (name, tool.scope) in ranks]
        fresh = [tool for tool in again if tool.provenance.rank != ranks[name, tool.scope]]
        for tool, rank in zip(fresh, sorted((ranks[name, t.scope] for t in fresh), reverse=True), strict=True):
            tool.provenance.rank = rank
    for registry in loaded.registry.family():
        registry.reindex()


def _forget(name: str) -> None:
    replaced.add(module := sys.modules.pop(name))
    package, _, child = name.rpartition(".")
    if getattr(sys.modules.get(package), child, None) is module:  # or `from package import child` would find it
        delattr(sys.modules[package], child)
        _unlinked[module] = sys.modules[package]


def _remember(name: str, module: ModuleType) -> None:
    replaced.discard(module)
    sys.modules[name] = module
    if (package := _unlinked.pop(module, None)) is not None:
        setattr(package, name.rpartition(".")[2], module)


def _files_in(error: BaseException) -> set[Path]:
    cause = error.__cause__ or error
    names = [frame.filename for frame in traceback.extract_tb(cause.__traceback__)]
    return {Path(name) for name in [*names, getattr(cause, "filename", None)] if str(name).endswith(".py") and name}
