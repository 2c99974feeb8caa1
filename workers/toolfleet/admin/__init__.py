"""What operators do, for the command line and the console alike. It returns values and prints nothing."""

from toolfleet.admin.calls import Calls, CallState
from toolfleet.admin.connections import Connections, NotFound, Refused
from toolfleet.admin.deadletters import DeadLetters, Progress, Report
from toolfleet.admin.selection import Selection

__all__ = ["CallState", "Calls", "Connections", "DeadLetters", "NotFound", "Progress", "Refused", "Report", "Selection"]
