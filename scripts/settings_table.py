"""Writes the table of settings in docs/settings.md from their definitions."""

import re
from pathlib import Path

from toolfleet.settings import Settings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"


def current_page() -> str:
    rows = ["| setting | default | |", "|---|---|---|"]
    for name, field in Settings.model_fields.items():
        default = "" if field.default in (None, ()) else f"`{str(field.default).lower()}`"
        rows.append(f"| `{name}` | {default} | {' '.join((field.description or '').split())} |")
    return re.sub(r"\| setting \|.*?\n\n", lambda _: "\n".join(rows) + "\n\n", PAGE.read_text(), count=1, flags=re.S)


if __name__ == "__main__":
    PAGE.write_text(current_page())
