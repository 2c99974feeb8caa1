"""The first step of a call: find its tool, validate its arguments, and ask its check and the policy."""

from functools import partial

from toolfleet.ledger.approvals import LEVELS
from toolfleet.ledger.status import Statuses
from toolfleet.policy.facts import Facts
from toolfleet.policy.rules import Step, decide
from toolfleet.settings import Settings
from toolfleet.telemetry.logs import redact_with
from toolfleet.tools import Toolbox
from toolfleet.tools.arguments.reading import read_arguments
from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.runner import Runner
from toolfleet.tools.secrets.redaction import Redaction
from toolfleet.worker.app.gates import Gates
from toolfleet.worker.app.listing import CATALOG, Question
from toolfleet.worker.app.policy_file import PolicyFile
from toolfleet.worker.app.policy_function import load_function
from toolfleet.worker.app.suggesting import unknown_tool
from toolfleet.worker.call.hooks import Hooks
from toolfleet.worker.call.status import STATUS, Lookup
from toolfleet.worker.call.verdicts import most_careful, permit, screened_call, validate
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.others import Others
from toolfleet.worker.output import messages
from toolfleet.worker.output.routing import Routing
from toolfleet.worker.storing.inputs import Inputs
from toolfleet.worker.storing.reading import FETCH, READ, Reading
from toolfleet.worker.values import Address, Call, Permission
from toolfleet.worker.waiting.completing import COMPLETE, Completing
from toolfleet_contracts import Request

_BUILT_IN = {tool.name: tool for tool in (CATALOG, STATUS, COMPLETE, READ, FETCH)}
_GRANTED = {number: level for level, number in LEVELS.items()}


class Screening:
    def __init__(
        self,
        toolbox: Toolbox,
        others: Others,
        policy: PolicyFile,
        routing: Routing,
        runner: Runner,
        hooks: Hooks,
        statuses: Statuses,
        completing: Completing,
        inputs: Inputs,
        settings: Settings,
    ) -> None:
        self._paused = False
        self._toolbox = toolbox
        self._others = others
        self._policy = policy
        self._routing = routing
        self._runner = runner
        self._hooks = hooks
        self._statuses = statuses
        self._completing = completing
        self._inputs = inputs
        self._settings = settings
        self._function = load_function(settings)
        self._max_depth = settings.max_depth
        self._max_reply_bytes = settings.max_reply_bytes

    def pause(self, paused: bool) -> None:
        """No call is screened while a reload is between the old hooks and the new."""
        self._paused = paused

    async def screen(self, delivery: Delivery, steps: list[Step] | None = None) -> Call:
        """The policy explains itself in `steps`."""
        while self._paused:
            await delivery.wait(0.02)
        request, redaction = delivery.request, self._redact(delivery.request)
        address = self._routing.known(delivery) or await self._routing.find(delivery)
        arguments = read_arguments(request.arguments, self._max_depth)

        tool: Tool | Outcome | None
        if not (tools := self._toolbox.registry.candidates(request.tool)):
            tool = _BUILT_IN.get(request.tool)
        elif (tool := tools[0]).available is not None:
            tool = await self.gates(delivery).choose(tools)
        if isinstance(tool, Outcome):
            return screened_call(delivery, address, redaction, most_careful(tools), arguments, None, Permission(tool))
        delivery.uses(tool)

        if tool is None:
            unknown = await unknown_tool(request, self._toolbox, self._others, self.gates(delivery))
            return screened_call(delivery, address, redaction, None, arguments, None, Permission(unknown))
        checked = validate(delivery, tool, arguments, self._max_depth)
        if isinstance(checked, Permission):
            return screened_call(delivery, address, redaction, tool, arguments, None, checked)
        if tool is CATALOG:  # rules and quotas are for the app's tools: a broad one must not hide them all
            checked.bound, permission = self._question(delivery, address, checked), Permission()
        elif tool is STATUS:
            checked.bound, permission = Lookup(self._statuses, checked.value["id"]), Permission()
        elif tool is COMPLETE:
            checked.bound, permission = self._completing, Permission()
        elif tool is READ or tool is FETCH:
            room = messages.room_for_result(address, self._max_reply_bytes)
            checked.bound, permission = Reading(self._inputs.objects, self._settings, checked.value, room), Permission()
        elif delivery.under_way:  # its check and its approval were for the whole call. The policy can still block it
            permission = await self._ask_policy(delivery, tool, checked, steps)
            permission = permission._replace(needs=_GRANTED[delivery.decision.level if delivery.decision else 0])
        elif tool.check and (refusal := await self._check(delivery, tool, checked)):
            permission = Permission(refusal)
        else:
            permission = await self._ask_policy(delivery, tool, checked, steps)
            if permission.needs and tool.takes_files and steps is None and not delivery.resumed:
                files = self._inputs.of(delivery, checked)
                permission = permission._replace(refusal=await files.confirm() if files else None)
        return screened_call(delivery, address, redaction, tool, arguments, checked, permission)

    def keep(self, call: Call) -> Call:
        """The same read, as one that is in the ledger."""
        call.delivery.keep()
        return screened_call(
            call.delivery, call.address, call.redaction, call.tool, call.arguments, call.checked, call.permission
        )

    async def refuse(self, delivery: Delivery, refusal: Outcome) -> Call:
        """For a request that cannot be screened. None of the app's code runs, and no argument is written down."""
        address = self._routing.known(delivery) or await self._routing.find(delivery)
        tool = None if refusal.error == "invalid_request" else delivery.tool
        redaction = self._redact(delivery.request)
        return screened_call(delivery, address._replace(issue=None), redaction, tool, None, None, Permission(refusal))

    def gates(self, delivery: Delivery) -> Gates:
        async def ask(tool: Tool) -> bool | Outcome:
            start = partial(self._runner.gate, tool, delivery.context(1))
            return await self._hooks.run(delivery, f"gate/{tool.scope or ''}", start)

        return Gates(ask)

    def _redact(self, request: Request) -> Redaction | None:
        """Keep the call's secrets out of all that is written from here on. It must come before any of a tool's code."""
        if (secrets := self._others.secrets_of(request.tool)) is None:
            return None
        redaction = Redaction(secrets, request.arguments, self._max_depth)
        redact_with(request, redaction, everywhere=bool(secrets.shape) and not redaction.swamped)
        return redaction

    async def _check(self, delivery: Delivery, tool: Tool, checked: Checked) -> Outcome | None:
        start = partial(self._runner.check, tool, checked, delivery.context(1))
        return await self._hooks.run(delivery, "check", start, tool)

    async def _ask_policy(
        self, delivery: Delivery, tool: Tool, checked: Checked, steps: list[Step] | None
    ) -> Permission:
        tenant, facts = delivery.request.tenant, Facts(delivery.request, tool, checked)
        verdict = decide(self._policy.current.rules, facts, steps)
        if self._function:
            ask = partial(self._function.start, self._runner, facts.proposal(verdict))
            if isinstance(said := await self._hooks.run(delivery, "policy", ask), Outcome):
                return Permission(said)
            if steps is not None:
                steps.append(Step("the policy function", "applies" if said else "does not apply", said))
            verdict = said or verdict
        return permit(tenant, tool, checked, verdict, self._policy.current.quota(tenant))

    def _question(self, delivery: Delivery, address: Address, checked: Checked) -> Question:
        # Its gates wait inside the listing's handler, so the handler's timeout and cancellation end their wait.
        gates = self.gates(Delivery(delivery.record, delivery.request))
        room = messages.room_for_result(address, self._max_reply_bytes)
        cursor, choices = checked.value.get("cursor", ""), self._others.choices_in(delivery.record)
        writes, for_models = delivery.request.allow_writes, [READ] if self._settings.store else []
        return Question(self._toolbox, self._others, choices, gates, cursor, writes, room, for_models)
