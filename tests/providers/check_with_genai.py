"""Run in google-genai's own environment: validates stdin by the SDK's types, and prints what the SDK made of it."""

import json
import sys

from google.genai import types

given = json.load(sys.stdin)
config = types.GenerateContentConfig.model_validate({"tools": given["tools"]})
(content,) = map(types.Content.model_validate, given["messages"])
response = types.GenerateContentResponse.model_validate(given["response"])
made = {
    "tools": [tool.name for tool in config.tools[0].function_declarations],
    "images": [i.inline_data.data.hex() for part in content.parts for i in part.function_response.parts or ()],
    "response": response.model_dump(mode="json"),
}
json.dump(made, sys.stdout)
