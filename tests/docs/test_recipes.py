"""The recipes' code, run as it stands."""

from types import SimpleNamespace

from tests.docs.test_examples import blocks, run
from tests.gateway.web import running

WEB_APP, SERVERLESS = blocks("docs/recipes.md")


async def test_a_double_click_and_a_repeated_event_each_refund_once(fleet, monkeypatch):
    fleet.start_worker("examples.shop:tools")
    refund_order, ann = run(WEB_APP).refund_order, SimpleNamespace(company="acme", user="ann")
    async with fleet.client() as client:
        clicks = [await refund_order(client, ann, "A-1001", 500, "form-1") for _ in range(2)]
        assert [click.ok for click in clicks] == [True, True]

        with running(fleet) as gateway:
            caller = gateway.caller()
            monkeypatch.setenv("GATEWAY", f"http://{caller.address}")
            monkeypatch.setenv("TOKEN", caller.secret)
            event = {"id": "e1", "refund": {"order_id": "A-1001", "cents": 70, "reason": "late"}}
            answers = [run(SERVERLESS).handler(event, None) for _ in range(2)]
        assert [(answer["finished"], answer["answer"]["ok"]) for answer in answers] == [(True, True)] * 2
        assert (await client.call("get_order", {"order_id": "A-1001"})).content["refunded_cents"] == 570
