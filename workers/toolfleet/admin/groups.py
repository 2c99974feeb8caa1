"""Counts dead letters or unknown outcomes by tenant, tool and cause. No I/O."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from toolfleet.admin import matching
from toolfleet.admin.selection import Selection

_FACETS = ("tool", "tenant", "cause")


class Group(NamedTuple):
    tenant: str
    tool: str
    cause: str


@dataclass(slots=True)
class Tally:
    groups: Counter[Group] = field(default_factory=Counter)
    whole: bool = True
    """False if the time ran out first, so that each count is a lower bound."""

    @property
    def total(self) -> int:
        return self.groups.total()

    def by(self, facet: str) -> list[tuple[str, int]]:
        """The largest first."""
        counts = Counter[str]()
        for group, count in self.groups.items():
            counts[getattr(group, facet)] += count
        return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))

    def largest(self, count: int) -> tuple[dict[str, list[tuple[str, int]]], dict[str, int]]:
        """For each facet: its largest groups, and how many it has."""
        facets = {facet: self.by(facet) for facet in _FACETS}
        return {name: found[:count] for name, found in facets.items()}, {
            name: len(found) for name, found in facets.items()
        }

    def rows(self) -> list[dict[str, Any]]:
        """The largest first, as JSON values."""
        ordered = sorted(self.groups.items(), key=lambda pair: (-pair[1], pair[0]))
        return [{"count": count, **group._asdict()} for group, count in ordered]

    def narrow(self, loose: Selection) -> Selection:
        """Keep the groups that a loose selection means, and return the exact selection of those names."""
        if not loose.loose:
            return loose
        tenants, tools = loose.tenants, loose.tools
        if loose.tenant is not None:
            tenants = frozenset(matching.meant(loose.tenant, (group.tenant for group in self.groups)))
        if loose.tool is not None:
            tools = frozenset(matching.meant(loose.tool, (group.tool for group in self.groups)))
        if not self.whole:  # the count stopped early, so the exact name may be among the rest
            if loose.tenant and loose.sees(loose.tenant):
                tenants = frozenset([loose.tenant, *(tenants or ())])
            tools = frozenset([loose.tool, *(tools or ())]) if loose.tool else tools
        exact = replace(loose, tenant=None, tool=None, tenants=tenants, tools=tools, loose=False)
        self.groups = Counter({group: n for group, n in self.groups.items() if exact.names(group.tenant, group.tool)})
        return exact
