"""The examples of the manual's page, run as they stand."""

from tests.docs.test_examples import blocks, run


def test_the_examples(fleet, monkeypatch, capsys):
    fetching, app, following, test, stepping, rendering, render_test = blocks("docs/long-calls.md")
    (fleet.folder / "app.py").write_text(app)
    fleet.start_worker("app:tools")
    monkeypatch.setenv("TOOLFLEET_KAFKA", fleet.kafka)
    monkeypatch.setenv("TOOLFLEET_NAMESPACE", fleet.namespace)
    names = run(fetching)
    assert names.reply.content == {"rows": 5000}
    assert run(following, Client=names.Client).reply.ok
    assert "copied page 99\n" in capsys.readouterr().out
    run(f"{app}\n{test}\nawait test_the_export_reports_every_page()")
    farm = "import unittest.mock\nfarm = unittest.mock.AsyncMock()"
    copied = "(await run(tools, 'copy', {'table': 'orders'}, allow_writes=True)).content"
    tests = f"await test_a_render_ends_with_its_completion()\nassert {copied} == dict(pages=100)"
    run("\n".join([app, test, farm, stepping, rendering, render_test, tests]), Client=names.Client)
