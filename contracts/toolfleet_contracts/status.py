"""What the built-in tool `toolfleet_status` says of a call."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from toolfleet_contracts.reply import Progress, Reply

STATUS_TOOL = "toolfleet_status"


class CallStatus(BaseModel):
    """Where a call stands: the `content` of a reply from `toolfleet_status`."""

    model_config = ConfigDict(strict=True, use_attribute_docstrings=True)

    state: Literal["not_found", "running", "waiting", "pending_approval", "finished"]
    """`not_found` may mean that the call is still queued. Another tenant or user is always told `not_found`."""
    progress: Progress | None = None
    """The latest update, until the call has finished."""
    auth_url: str | None = None
    """Only while it is `waiting`: the page on which the user must sign in before its next step can run."""
    reply: Reply | None = None
    """The final reply, once the call has finished. Its `request_id` is the call's `id`."""
