"""What a run tells its caller. No I/O."""

from dataclasses import dataclass, field

from toolfleet.agent.actions import Action, is_under_way, words_for
from toolfleet_contracts.reply import EffectRecord

_MAY_HAVE_RUN = "was waiting for approval when last heard of, and may have run since"
_MAY_HAVE_ENDED = "had not finished when last heard of, and may have ended since"
_REPEATED = " The repeat was taken as that same call, not as a new one."


@dataclass(slots=True)
class AgentResult:
    """`str()` gives what to show the user: the reply, then the notices."""

    reply: str = ""
    """The model's last words."""
    notices: list[str] = field(default_factory=list)
    """What the user must be told, whatever the model said."""
    actions: list[Action] = field(default_factory=list)
    """This run's calls, and earlier ones of which there is news."""
    steps: int = 0
    """How many times the model was asked."""

    @property
    def effects(self) -> list[EffectRecord]:
        """What the tools say that they changed."""
        return [effect for action in self.actions for effect in action.effects]

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.reply, "\n".join(self.notices)]))


class AgentError(Exception):
    """A run could not go on. `result` tells what it had done by then, and the conversation can be continued."""

    def __init__(self, message: str, result: AgentResult) -> None:
        super().__init__(message)
        self.result = result


@dataclass(slots=True)
class RunReport:
    """What has happened in a run so far. The sets hold ids."""

    reply: str = ""
    steps: int = 0
    actions: dict[str, Action] = field(default_factory=dict)
    answered: set[str] = field(default_factory=set)
    """The fleet has told their state during this run."""
    earlier: set[str] = field(default_factory=set)
    """Calls that were made before, and that this run has repeated or has news of."""
    repeated: set[str] = field(default_factory=set)
    endings: list[str] = field(default_factory=list)
    """Notices about the run as a whole, such as that it reached its limit of steps."""

    def result(self, *, failed: bool = False) -> AgentResult:
        unexplained = failed or bool(self.endings)
        notices = [
            self._notice(action)
            for id, action in self.actions.items()
            if action.status not in ("done", "failed") or id in self.earlier or (unexplained and action.effectful)
        ]
        return AgentResult(self.reply, notices + self.endings, list(self.actions.values()), self.steps)

    def _notice(self, action: Action) -> str:
        # Only fixed words, a name and an id, so that neither a model nor a tool can change what it says.
        words = words_for(action)
        if action.status == "pending" and action.id not in self.answered:
            words = _MAY_HAVE_ENDED if is_under_way(action) else _MAY_HAVE_RUN
        sentence = f"{action.tool} {words} (call {action.id})."
        return sentence + _REPEATED if action.id in self.repeated else sentence
