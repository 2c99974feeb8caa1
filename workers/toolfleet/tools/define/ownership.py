"""Which module registered what, so that a reload can take it back."""

import inspect
import itertools
import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import ModuleType
from weakref import WeakSet

Owner = ModuleType | None

hook_owner: ContextVar[Owner] = ContextVar("hook_owner", default=None)
"""What a hook, or a task that it starts, registers belongs to the module that registered the hook."""
replaced: WeakSet[ModuleType] = WeakSet()
"""Modules that a reload has replaced. Their shutdown hooks must not remove the tools that the new module added."""
_ranks = itertools.count()


def current_owner() -> Owner:
    """The module that is being imported, not the one that defines the handler: that may be a library's."""
    frame = inspect.currentframe()
    while frame is not None:
        name = frame.f_globals.get("__name__", "__main__")
        if frame.f_code.co_name == "<module>" and name not in ("__main__", "__mp_main__"):
            return sys.modules.get(name)
        frame = frame.f_back
    return hook_owner.get()


@dataclass(slots=True, eq=False)
class Provenance:
    """Who registered a tool, and when. The tool and its prefixed copies share one."""

    owner: Owner = field(default_factory=current_owner)
    rank: int = field(default_factory=lambda: next(_ranks))
    """Higher is newer."""
