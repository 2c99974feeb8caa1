import importlib
import re
from pathlib import Path

import pytest

from scripts import settings_table, surface

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_table_of_settings_is_current():
    assert settings_table.PAGE.read_text() == settings_table.current_page(), "run python -m scripts.settings_table"


def test_the_public_surface_is_the_one_that_is_written_down():
    assert surface.PAGE.read_text() == surface.current_page(), "run python -m scripts.surface, and remove nothing"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages_name_only_public_python(page):
    public = set(surface.MODULES)
    public |= {f"{module}.{name}" for module in surface.MODULES for name in importlib.import_module(module).__all__}
    public |= {"toolfleet.tenant", "toolfleet.id", "toolfleet.toolboxes"}  # spans' attributes, and the entry point
    text = page.read_text()
    named = set(re.findall(r"(?<![\w/-])toolfleet(?:_contracts)?(?:\.\w+)+", text))
    for module, names in re.findall(r"^from (toolfleet\S*) import (.*)", text, re.M):
        named |= {f"{module}.{name}" for name in names.split(", ")}
    assert named - public == set()


def test_the_table_of_commands_is_whole():
    rows = re.findall(r"^\| `toolfleet (.*?) \|", settings_table.PAGE.read_text(), re.M)
    listed = [re.findall(r"\w+", row) for row in rows]
    commands = [words.split() for words in re.findall(r"^\| `([a-z ]+)", surface.current_page(), re.M)]
    assert commands
    assert [c for c in commands if not any(row[0] == c[0] and c[-1] in row for row in listed)] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}
