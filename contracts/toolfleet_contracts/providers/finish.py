"""The one rule for whether a model's calls may run, from the reason that its API gave for ending the turn."""

import re
from dataclasses import dataclass
from enum import Enum
from typing import Self

# The words of the five APIs, of compatible servers, and of the frameworks that translate them. No two disagree.
_FINISHED = {
    *("stop", "end_turn", "stop_sequence", "complete", "completed", "eos", "eos_token"),
    *("tool_calls", "tool_call", "tool_use", "function_call", "pause_turn", "compaction", "suspended"),
}
_CUT_OFF = {
    *("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "continuation"),
    *("context_exceeded", "incomplete", "interrupted", "max_messages", "steered", "reasoning_deadline_exceeded"),
}
_REFUSED = {
    *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "safety", "recitation", "language"),
    *("blocklist", "prohibited_content", "spii", "escalation"),
    *("image_safety", "image_prohibited_content", "image_recitation"),
}
_FAILED = {
    *("error", "failed", "cancelled", "abort", "timeout", "server_timeout", "in_progress", "queued"),
    *("schema_enforcement_failed", "malformed_tool_use", "malformed_model_output", "malformed_function_call"),
    *("malformed_response", "unexpected_tool_call", "too_many_tool_calls", "missing_thought_signature"),
}
_KNOWN = _FINISHED | _CUT_OFF | _REFUSED | _FAILED


class Permit(Enum):
    """What may become of one call."""

    RUN = "run"
    READ_ONLY = "read_only"
    CUT_OFF = "cut_off"
    REFUSED = "refused"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Finish:
    """How a turn ended. With no reason given, as in a bare message, it counts as finished."""

    cut_off: bool = False
    refused: bool = False
    failed: bool = False
    unknown: bool = False

    @classmethod
    def of(cls, *reasons: object) -> Self:
        """From all that the API or a framework says of one turn. The worst counts."""
        words = {_word(reason) for reason in reasons if reason is not None and reason != ""}
        return cls(bool(words & _CUT_OFF), bool(words & _REFUSED), bool(words & _FAILED), bool(words - _KNOWN))

    def permit(self, *, is_last: bool, is_partial: bool = False) -> Permit:
        """For a call that is the last thing that the model wrote, or not. `is_partial` if it is known to be unfinished.

        Arguments that were cut off may still parse, because SDKs and frameworks close what the model left open.
        """
        if self.refused:
            return Permit.REFUSED
        if self.failed:
            return Permit.FAILED
        if is_partial or (self.cut_off and is_last):
            return Permit.CUT_OFF
        return Permit.READ_ONLY if self.unknown else Permit.RUN


def _word(reason: object) -> str:
    text = str(reason.name if isinstance(reason, Enum) else reason).lower()[:100].partition(":")[0].strip()
    # LangChain joins the text of a stream's chunks, so a reason that came in two of them reads "stopstop".
    return repeated[1] if (repeated := re.fullmatch(r"(.+?)\1+", text)) else text
