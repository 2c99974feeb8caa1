import json

from tests.support.waiting import eventually

POLICY = '[[rules]]\ntool = "refund"\naction = "ask_user"\n'


def start(fleet, box, pool=None, *, wait=True, **settings):
    """A worker for one of the toolboxes in apps.py, in the pool of that name unless another is given."""
    (policy := fleet.folder / "policy.toml").write_text(POLICY)
    pool = pool or ("default" if box == "front" else box)
    return fleet.start_worker(f"tests.pools.apps:{box}", wait=wait, pool=pool, policy=policy, **settings)


def start_all(fleet, *boxes):
    for box in {*boxes} - {"front"}:
        fleet.create_pool(box)
    return [worker.wait_ready() for worker in [start(fleet, box, wait=False) for box in boxes]]


def listed(fleet, tenant="acme", **fields):
    reply = fleet.reply(fleet.send("toolfleet_tools", tenant=tenant, **fields))
    assert reply["ok"], reply
    return [tool["name"] for tool in reply["content"]["tools"]]


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def token_of(fleet, call):
    file = fleet.folder / f"token-{call.id}"
    return eventually(lambda: file.exists() and file.read_text(), "the completion token")


def written_down(fleet):
    """All that operators and other callers can read."""
    fleet.recorder.catch_up()
    return b"".join(one.value for one in [*fleet.history.audit, *fleet.history.replies]).decode() + fleet.logs()
