"""What operators do, for the command line and the console alike. It returns values and prints nothing."""

from toolfleet.admin.approvals import Approval, Approvals, Page
from toolfleet.admin.calls import Calls, CallState
from toolfleet.admin.connections import Connections, NotFound, Refused
from toolfleet.admin.deadletters import DeadLetters, Progress, Report
from toolfleet.admin.selection import Selection

__all__ = [
    "Approval",
    "Approvals",
    "CallState",
    "Calls",
    "Connections",
    "DeadLetters",
    "NotFound",
    "Page",
    "Progress",
    "Refused",
    "Report",
    "Selection",
]
