"""What `serve` asks of the ledger about one call, and what that comes to when there is no ledger."""

from toolfleet.ledger.calls import FREE, RECORDED, Response, Step
from toolfleet.tools.pause import Pause
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.values import Answer, Call

_FIRST_STEP = Step()


class Claim:
    """A read may run any number of times, so nothing is kept and every answer is yes. `LedgerClaim` is for the rest."""

    __slots__ = ("attempts", "call")

    def __init__(self, call: Call) -> None:
        self.call = call
        self.attempts = 0

    @property
    def looks_first(self) -> bool:
        """Whether to `ask` before waiting for a turn."""
        return False

    @property
    def step(self) -> Step:
        """What the attempt that was last granted goes on from."""
        return _FIRST_STEP

    async def ask(self, refusal: Outcome | None) -> Response:
        """Record a refusal or, with none, learn whether a claim would start an attempt."""
        return RECORDED if refusal else FREE

    async def propose(self) -> bool:
        """Write the `proposed` audit entry. False if a server is too slow for a slot to be kept waiting."""
        return True

    async def take(self) -> Response:
        """Claim the next attempt."""
        self.attempts += 1
        return Response("run", attempt=self.attempts)

    async def give_back(self) -> None:
        """Return a granted attempt that will not start, or this worker's death would make the call unknown."""
        self.attempts -= 1

    async def rest(self, outcome: Outcome, seconds: float) -> bool:
        """Wait between two attempts. False if the call has passed to another owner."""
        if not self.call.delivery.cancelled:  # a cancellation that came just now found nothing to wake
            await self.call.delivery.wait(seconds)
        return True

    async def record(self, outcome: Outcome) -> Response:
        """End the attempt for good."""
        return RECORDED

    def token_ended_by(self, response: Response) -> str | None:
        """For the audit entry of the answer to this response."""
        return None

    async def with_decision(self, answer: Answer) -> Answer:
        """Add who approved or denied the call, for its audit entry."""
        return answer

    async def hand_over(self, *, may_have_applied: bool) -> None:
        """No handler of ours is running, so the next owner need neither wait out the lease nor call it unknown."""

    def stop_renewing(self) -> None:
        """Let the lease lapse."""

    # These need a ledger, or follow responses that only a ledger gives.

    async def pause(self, pause: Pause, step: Step, attempts: int) -> Response:
        """End the attempt as a finished step."""
        raise NotImplementedError

    async def prepare_to_wait(self, response: Response) -> None:
        """Give the ledger the request to keep, next time, until the call that is under way has ended."""
        raise NotImplementedError

    async def wait_for_owner(self) -> None:
        """Another delivery is running the call. Tell the caller so, and pause."""
        raise NotImplementedError

    def expect_large(self, response: Response) -> int:
        """Take a large stored answer next time. Returns its size."""
        raise NotImplementedError

    async def prepare_to_park(self, response: Response) -> Outcome | None:
        """Give the ledger the request to keep, next time. Returns a refusal if the tenant's quota has no room."""
        raise NotImplementedError

    async def settle(self, unknown: Response, found: Outcome | None) -> bool:
        """Record what a reconcile hook found, if that is a success."""
        raise NotImplementedError
