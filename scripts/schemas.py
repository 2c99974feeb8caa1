"""Writes contracts/schemas/ from the models. Run it with `make schemas`."""

import json
from pathlib import Path

from pydantic import BaseModel

from toolfleet_contracts import AuditEntry, CallStatus, Cancel, Reply, Request, ToolDescriptor
from toolfleet_contracts.completion import Completion

FOLDER = Path(__file__).parent.parent / "contracts" / "schemas"
MODELS: dict[str, type[BaseModel]] = {
    "request": Request,
    "reply": Reply,
    "audit-entry": AuditEntry,
    "cancel": Cancel,
    "completion": Completion,
    "descriptor": ToolDescriptor,
    "status": CallStatus,
}


def render() -> dict[str, str]:
    """The text of each schema, by file name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.json": json.dumps(dialect | model.model_json_schema(), indent=2) + "\n"
        for name, model in MODELS.items()
    }


if __name__ == "__main__":
    for file_name, text in render().items():
        (FOLDER / file_name).write_text(text)
