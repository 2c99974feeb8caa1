"""How many of a primary's replicas a claim waits for. No I/O."""

_PROBE_SECONDS = 2


class Replicas:
    """Claims wait for all the replicas that have been keeping up, since a failover may promote any of them.

    When a replica is promoted, the old primary sees it go missing. Claims there are then not confirmed for `patience`
    seconds, which is long enough for the worker to learn of the new primary. After that, claims go on with the
    replicas that are left.
    """

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.wanted = 0
        self.short_since: float | None = None
        """Set while fewer acknowledge than are wanted. No handler may start on a claim made meanwhile."""
        self._server = ""
        self._most = 0
        self._online = 0
        self._probed_at = 0.0

    @property
    def missing(self) -> int:
        """How many kept up with this primary once, and no longer do."""
        return max(self._most - self.wanted, 0) if self.patience else 0

    def note_online(self, server: str, online: int) -> None:
        """`server` is its replication id, which changes when the same address leads to a new primary."""
        self._online = online if self.patience else 0
        if server != self._server:
            self._server, self.wanted, self._most, self.short_since = server, self._online, 0, None
        self._most = max(self._most, self.wanted)

    def to_ask_for(self, now: float) -> int:
        """The number to give WAIT. Now and then it includes a replica that fell behind, to see if it has caught up."""
        if self._online > self.wanted and now - self._probed_at > _PROBE_SECONDS:
            self._probed_at = now
            return self._online
        return self.wanted

    def note_acknowledged(self, count: int, now: float) -> None:
        if count < self.wanted and self.short_since is None:
            self.short_since = now
        if count >= self.wanted or now - (self.short_since or 0) >= self.patience:
            self.wanted, self.short_since = count, None

    def cannot_wait(self) -> None:
        """Redis refuses WAIT."""
        self.patience, self.wanted, self._online, self.short_since = 0, 0, 0, None
