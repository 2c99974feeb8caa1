"""The rates of a run as an SVG bar chart. No I/O."""

from statistics import median

from benchmarks.contenders import CONTENDERS, TOOLFLEET
from benchmarks.figures import Results, column
from benchmarks.workloads import TITLES

WIDTH, LEFT, LONGEST, ROW = 760, 170, 510, 22
OURS, SAFE, EARLY = "#0b62c4", "#56697d", "#c3ccd6"
LEGEND = [(OURS, "toolfleet"), (SAFE, "commits only finished work"), (EARLY, "may commit unfinished work")]


def plot(results: Results) -> str:
    """A panel for each workload, on a scale of its own. The echo runs no workload, and would dwarf the rest."""
    shapes = [
        _text(16, 26, "Calls a second, one worker process: median and range", 'font-size="16" font-weight="bold"')
    ]
    for (colour, meaning), x in zip(LEGEND, (16, 130, 370), strict=True):
        shapes += [f'<rect x="{x}" y="41" width="12" height="12" fill="{colour}"/>', _text(x + 18, 52, meaning)]
    y = 60
    for workload, title in TITLES.items():
        bars = [
            (each, column(results, f"{workload}/{each.name}", "rate"))
            for each in CONTENDERS
            if each.kind != "floor" and f"{workload}/{each.name}" in results
        ]
        if not bars:
            continue
        scale = LONGEST / max(max(rates) for _, rates in bars)
        y += ROW + 10
        shapes.append(_text(16, y, title, 'font-weight="bold"'))
        for contender, rates in sorted(bars, key=lambda bar: -median(bar[1])):
            y += ROW
            colour = OURS if contender is TOOLFLEET else SAFE if contender.commits_finished else EARLY
            low, high = LEFT + min(rates) * scale, LEFT + max(rates) * scale
            shapes += [
                _text(LEFT - 8, y, contender.name, 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y - 13}" width="{median(rates) * scale:.1f}" height="16" fill="{colour}"/>',
                f'<path d="M{low:.1f} {y - 9}v8m0 -4H{high:.1f}m0 -4v8" stroke="#111" fill="none"/>',
                _text(high + 6, y, f"{median(rates):,.0f}"),
            ]
    size = f'width="{WIDTH}" height="{y + 20}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{words}</text>'
