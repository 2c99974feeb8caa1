"""Calls that end in doubt together, and the bulk actions with which an operator clears them."""

from tests.chaos.scene import wait

_CALLS = 10
_RESOLVE = "calls", "resolve", "--tool", "request_lost", "--cause", "tool_error", "--not-applied"
_REPLAY = "dlq", "replay", "--tool", "request_lost"
_RECONCILE = "calls", "reconcile", "--tool", "answer_lost", "--wait", "5"


def resolve_and_replay(scene, rng):
    return _clear(scene, rng, "request lost", "replay", _RESOLVE, _REPLAY)


def reconcile(scene, rng):
    return _clear(scene, rng, "answer lost", "reconcile", _RECONCILE)


def _clear(scene, rng, kind, action, *commands):
    """Another fault may interrupt a command. The manual says to run it again."""
    history, calls = scene.history, set()
    entries, replies = len(history.audit), len(history.replies)

    def cleared():
        new = [scene.traffic.send(kind, rng) for _ in range(_CALLS)]
        calls.update(new)
        wait(lambda: any(history.finals_to((*call, call[1])) for call in new), "a call to end in doubt")
        for command in commands:
            done = scene.fleet.cli(*command, "--yes")
            assert done.returncode != 2 and "Traceback" not in done.stderr, done.stderr
        acted_on = calls & {entry.name[:2] for entry in history.audit[entries:] if entry.get("action") == action}
        return any(reply.get("ok") and reply.name[:2] in acted_on for reply in history.replies[replies:])

    wait(cleared, "a call to succeed at the operator's request")
    return f"{len(calls)} calls"
