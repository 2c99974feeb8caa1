"""The report, from made-up figures."""

import json
from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as bench
from benchmarks.figures import BenchError
from benchmarks.plot import plot
from benchmarks.report import BEGIN, COSTS, END, report, rewrite
from benchmarks.sections import Step

FIGURES = dict.fromkeys([*COSTS, "rate", "megabytes", "first_ms", "p50_ms", "p99_ms"], 100)


@pytest.fixture
def results():
    return {name: [dict(FIGURES) for _ in range(3)] for name in bench.TRIALS}


def give(results, trial, figure, *values):
    results[trial] = [FIGURES | {figure: value} for value in values]


def row(results, title):
    [line] = [line for line in report(results, "").splitlines() if line.startswith(f"| {title}")]
    return [cell.strip() for cell in line.split("|")[2:-1]]


def test_a_whole_run_measures_every_target(results):
    assert "not measured" not in report(results, "")
    assert row(results, "24 hours") == ["864", "35"]


def test_the_best_per_message_peer_sets_the_bar(results):
    give(results, "noop/toolfleet", "rate", 900, 1000, 2000)
    give(results, "noop/celery", "rate", 200, 200, 200)
    give(results, "noop/faststream-batch", "rate", 5000, 5000, 5000)
    assert row(results, "no-op rate, to the best") == ["at least 5 times", "5.00 (4.50 to 10.00): celery", "met"]
    give(results, "noop/taskiq", "rate", 250, 250, 250)
    assert row(results, "no-op rate, to the best")[1:] == ["4.00 (3.60 to 8.00): taskiq", "**missed**"]


def test_the_mix_is_set_against_peers_that_commit_finished_work(results):
    for name, rate in {"toolfleet": 900, "taskiq": 800, "faststream-batch": 450, "dramatiq": 300}.items():
        give(results, f"mix/{name}", "rate", rate)
    assert row(results, "mix rate")[1:] == ["2.00: faststream-batch", "**missed**"]
    assert row(results, "the same, among")[1:] == ["3.00: dramatiq", "met"]


def test_upper_bounds(results):
    give(results, "latency/read", "p50_ms", 250)
    give(results, "latency/write", "p50_ms", 250)
    give(results, "inflight/calls", "megabytes", 250)
    verdicts = [row(results, title)[-1] for title in ("read round", "write round", "memory with")]
    assert verdicts == ["**missed**", "met", "**missed**"]


def test_a_target_is_not_met_by_leaving_out_a_peer(results):
    give(results, "noop/toolfleet", "rate", 9000)
    del results["noop/dramatiq"]
    assert row(results, "no-op rate, to the best")[-1] == "not measured"


def test_rounds_rotate_and_a_failed_trial_gives_no_figures(capsys):
    order = []

    def step(name, once=False):
        async def run(rig):
            order.append(name)
            if order.count("b") == 2 and name == "b":
                raise BenchError("a wrong answer")
            return FIGURES

        return Step(name, run, once)

    measured = bench.measure(None, "s", [step("a"), step("b"), step("c", once=True)], rounds=3)
    assert "".join(order) == "abbcaa"
    assert measured == {"s/a": [FIGURES] * 3, "s/c": [FIGURES]}
    assert "a wrong answer" in capsys.readouterr().err


def test_only_the_marked_section_of_the_page_is_rewritten():
    page = bench.PAGE.read_text()
    written = rewrite(rewrite(page, "old"), "new")
    assert written == f"{page[: page.index(BEGIN)]}{BEGIN}\n\nnew\n\n{page[page.index(END) :]}"
    with pytest.raises(BenchError, match="no section"):
        rewrite("# Performance", "new")


def test_bars_are_to_scale(results):
    give(results, "noop/toolfleet", "rate", 400)
    bars = [shape for shape in ElementTree.fromstring(plot(results)) if shape.get("height") == "16"]
    assert float(bars[0].get("width")) == 4 * float(bars[1].get("width"))


def test_the_page_is_written_only_from_figures_for_every_trial(results, tmp_path, monkeypatch):
    page, image, saved = (tmp_path / name for name in ("page.md", "plot.svg", "saved.json"))
    for name, value in {"PAGE": page, "PLOT": image, "SAVED": saved}.items():
        monkeypatch.setattr(bench, name, value)
    monkeypatch.setattr(bench, "prepare_process", lambda: None)
    monkeypatch.setattr("sys.argv", ["bench", "--sections", "--keep", "--write"])
    page.write_text(BEGIN + END)

    partial = {name: rounds for name, rounds in results.items() if name != "mix/celery"}
    saved.write_text(json.dumps({"machine": "A made-up machine.", "results": partial}))
    with pytest.raises(SystemExit, match="no figures for mix/celery"):
        bench.main()
    assert page.read_text() == BEGIN + END

    saved.write_text(json.dumps({"machine": "A made-up machine.", "results": results}))
    bench.main()
    assert "A made-up machine." in page.read_text()
    assert "(plot.svg)" in page.read_text()
    assert "dramatiq" in image.read_text()
