"""What registration decides about a tool's schemas."""

from typing import Any

from pydantic import BaseModel, PydanticUserError

from toolfleet.tools.arguments.validation import Validator
from toolfleet.tools.errors import DefinitionError
from toolfleet_contracts.strict import NotStrict, strict_schema

_SAY_NOTHING = {"type", "title", "description", "$schema"}


def strictness(schema: dict[str, Any], wanted: bool | None, *, required: bool) -> bool:
    """Whether the tool is strict. Raises if it should be and cannot."""
    if wanted is not None and not isinstance(wanted, bool):
        raise DefinitionError(f"strict is {wanted!r}; use True or False")
    # A bare {"type": "object"} is a way of saying that there is no schema to hold a model to.
    if wanted is False or (wanted is None and schema.keys() <= _SAY_NOTHING):
        return False
    try:
        strict_schema(schema)
    except NotStrict as error:
        if wanted or required:
            raise DefinitionError(
                f"OpenAI's strict mode cannot express this schema: {error}; change that, or pass strict=False"
            ) from None
        return False
    return True


def output_schema(given: Any, returned: type[BaseModel] | None) -> dict[str, Any] | None:
    if given is None and returned is None:
        return None
    try:
        schema = returned if given is None else given
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            by_alias = schema.model_config.get("serialize_by_alias", False)
            schema = schema.model_json_schema(by_alias=by_alias, mode="serialization")
        return Validator(schema).schema  # type: ignore[arg-type]
    except (DefinitionError, PydanticUserError) as error:
        if given is None:
            return None
        raise DefinitionError(f"output_schema: {str(error).splitlines()[0]}") from None
