import psutil
import pytest

from tests.support.waiting import eventually

WORKER = {"app": "tests.sandbox.app:tools"}


def send(fleet, code, **arguments):
    return fleet.send("toolfleet_python", {"code": code, **arguments}, allow_writes=False)


@pytest.mark.parametrize(
    ("code", "phrase"),
    [
        ("while True: pass", "ran for more than 3 s"),
        ("'a' * 10**10", "more than 64 MB of memory"),
        ("while True: print('a' * 100)", "printed more than 64 kB"),
        ("open('worker-0.log').read()", "There are no files"),
    ],
)
def test_each_excess_is_a_typed_error_and_the_worker_serves_on(served, code, phrase):
    reply = served.reply(send(served, code))
    assert (reply["error"], reply["kind"], reply["retryable"]) == ("failed", "other", False)
    assert phrase in reply["detail"]
    reply = served.reply(send(served, "print('hi')\ninput + 1", input=2**80))
    assert (reply["content"], reply["trust"]) == ({"result": 2**80 + 1, "printed": "hi\n"}, "untrusted")


def test_a_call_is_answered_while_another_loops_and_cancelling_kills_that(served):
    worker = psutil.Process(served.workers[0].pid)
    eventually(lambda: not worker.children(), "earlier calls' processes to end")
    looping = send(served, "while True: pass")
    [process] = eventually(worker.children, "the sandbox's process")
    assert served.reply(send(served, "1"))["ok"]
    with served.blocking_client() as client:
        client.cancel(looping.id)
    assert served.reply(looping)["error"] == "cancelled"
    eventually(lambda: not process.is_running(), "the process to end")
