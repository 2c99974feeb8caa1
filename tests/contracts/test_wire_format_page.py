"""The manual's page names everything that travels, and its examples are valid."""

import re
from pathlib import Path
from typing import get_args

from scripts.schemas import MODELS
from toolfleet_contracts import AuditEntry, Cancel, ErrorCode, Reply, Request, deadletter

PAGE = (Path(__file__).parents[2] / "docs" / "wire-format.md").read_text()


def test_every_field_code_and_header_is_named():
    names = {name for model in MODELS.values() if model is not Cancel for name in model.model_fields}
    names |= {*get_args(ErrorCode), *get_args(deadletter.Reason)}
    names |= {value for name, value in vars(deadletter).items() if name.isupper()}
    assert {name for name in names if f"`{name}`" not in PAGE} == set()


def test_the_examples_are_valid():
    examples = re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL)
    for model, example in zip([Request, Reply, Cancel, AuditEntry], examples, strict=True):
        assert model.model_validate_json(example).id == "s42/3/0"
