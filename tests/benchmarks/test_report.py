"""The report, from made-up figures."""

import json
from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as bench
from benchmarks.figures import BenchError
from benchmarks.plot import plot
from benchmarks.report import BEGIN, COSTS, END, report, rewrite
from benchmarks.sections import Step

FIGURES = dict.fromkeys([*COSTS, "rate", "megabytes", "first_ms", "p50_ms", "p99_ms", "updates"], 100)
FIGURES |= {"unknown": 900, "probes": 4, "of_allowed": 0.9}
FIGURES |= dict.fromkeys(["client_ms", "added_ms", "busy_ms", "last_ms", "took_ms", "anywhere_ms"], 100)
FIGURES |= dict.fromkeys(
    ["grown_mb", "caller_mb", "worker_mb", "seconds", "small_ms", "large_ms", "times", "kept_kb"], 9
)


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


def test_the_best_way_to_do_our_job_per_message_sets_the_bar(results):
    give(results, "noop/toolfleet", "rate", 540, 600, 1200)
    give(results, "noop/faststream-job-tasks", "rate", 200, 200, 200)
    for name in ("faststream-job-batch", "faststream-pooled"):
        give(results, f"noop/{name}", "rate", 5000)
    title = "no-op rate, to FastStream"
    assert row(results, title) == ["at least 3 times", "3.00 (2.70 to 6.00): faststream-job-tasks", "met"]
    give(results, "noop/faststream-job-serial", "rate", 300)
    assert row(results, title)[1:] == ["2.00 (1.80 to 4.00): faststream-job-serial", "**missed**"]


@pytest.mark.parametrize("peer", ["dramatiq", "celery", "faststream-job-tasks", "faststream-batch-1000"])
def test_the_mix_is_set_against_bounded_peers_that_commit_finished_work(results, peer):
    rates = {"toolfleet": 900, "taskiq": 800, "faststream-batch": 700, "faststream-job-batch": 600, peer: 300}
    for name, rate in rates.items():
        give(results, f"mix/{name}", "rate", rate)
    assert row(results, "mix rate")[1:] == [f"3.00: {peer}", "met"]


def test_the_release_is_compared_by_rate_and_by_redis_alone(results):
    results["production/toolfleet"] = [FIGURES | {"rate": 220, "redis_us": 50, "kafka_us": 1}]
    assert row(results, "production rate")[1:] == ["2.20: 220 against 100 calls/s", "met"]
    assert row(results, "production Redis")[1:] == ["0.50: 50 against 100 µs", "**missed**"]


def test_a_peer_that_enters_no_target_keeps_its_ratio(results):
    give(results, "noop/echo", "rate", 1250)
    [line] = [line for line in report(results, "").splitlines() if line.startswith("| no-op ") and "echo" in line]
    assert [cell.strip() for cell in line.split("|")[3:5]] == ["0.08", "1,250"]


def test_a_trial_that_was_stopped_is_a_miss_whatever_it_had_reached(results):
    title = "memory with 1,500"
    give(results, "results/large", "cut_short", False)
    assert row(results, title)[1:] == ["100", "met"]
    give(results, "results/large", "cut_short", True)
    assert row(results, title)[1:] == ["100: the trial was stopped there", "**missed**"]


def test_upper_bounds(results):
    give(results, "latency/read", "p50_ms", 250)
    give(results, "latency/write", "p50_ms", 250)
    give(results, "inflight/calls", "megabytes", 250)
    verdicts = [row(results, title)[-1] for title in ("read round", "write round", "memory with 10,000")]
    assert verdicts == ["**missed**", "met", "**missed**"]


def test_a_target_is_not_met_by_leaving_out_a_peer(results):
    give(results, "noop/toolfleet", "rate", 9000)
    del results["noop/faststream-job-tasks"]
    assert row(results, "no-op rate, to FastStream")[-1] == "not measured"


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
