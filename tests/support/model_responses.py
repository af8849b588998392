"""A strict imitation of OpenAI's /v1/responses, for the scripted model server.

The request is checked against the field names of the installed SDK, and against the refusals
that OpenAI is known to give when `store` is false. Use it with `model.table("responses")`.
"""

import base64
import json
from functools import cache

from tests.support.model_requests import IMAGE_TYPES, SeenImage, SeenMessage, _add_tool, require
from tests.support.model_script import Call

ITEM_FIELDS = {
    "message": {"type", "id", "status", "role", "content", "phase"},
    "reasoning": {"type", "id", "status", "summary", "content", "encrypted_content"},
    "function_call": {"type", "id", "status", "call_id", "name", "arguments"},
    "function_call_output": {"type", "id", "status", "call_id", "output"},
}


@cache
def _request_fields():
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    return set(ResponseCreateParamsStreaming.__annotations__)


def _require_known(given, known):
    unknown = sorted(given.keys() - known)
    require(not unknown, f"Unknown parameter: {unknown}")


def read_responses(request, body):
    """Fill in `request`, or raise Rejected."""
    _require_known(body, _request_fields())
    require("previous_response_id" not in body, "Previous response not found")
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16")
    request.system = body.get("instructions", "")
    for tool in body.get("tools", []):
        _require_known(tool, {"type", "name", "description", "parameters", "strict"})
        closed = tool["parameters"].get("additionalProperties") is False
        require(tool.get("strict") is False or closed, "a strict schema must be closed")
        _add_tool(request, tool["name"], tool.get("description"), tool["parameters"])
    items = body["input"]
    for index, item in enumerate(items):
        kind = item.get("type", "message")
        _require_known(item, ITEM_FIELDS[kind])
        _check_links(kind, item, items[index + 1 : index + 2], items[:index])
        if kind == "function_call_output":
            request.messages.append(SeenMessage("tool", item["output"], call_id=item["call_id"]))
        elif item.get("role") == "user":
            request.messages.append(_user_message(item["content"]))
        else:
            if not request.messages or request.messages[-1].role != "assistant":
                request.messages.append(SeenMessage("assistant"))
            _add_output(request.messages[-1], kind, item, request.model)


def _check_links(kind, item, following, earlier):
    """An item's id ties it to the reasoning item that it came with."""
    item_id = item.get("id")
    if kind == "reasoning":
        require(
            item.get("encrypted_content"),
            f"Item with id '{item_id}' not found. Items are not persisted when `store` is set to"
            " false.",
            404,
        )
        require(
            following and following[0].get("id"),
            f"Item '{item_id}' of type 'reasoning' was provided without its required following"
            " item.",
        )
    elif item_id and "_after_" in item_id:
        reasoning_id = item_id.partition("_after_")[2]
        require(
            any(other.get("id") == reasoning_id for other in earlier),
            f"Item '{item_id}' of type '{kind}' was provided without its required 'reasoning'"
            f" item: '{reasoning_id}'.",
        )


def _user_message(content):
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    seen = SeenMessage("user", "\n".join(p["text"] for p in parts if p["type"] == "input_text"))
    for part in parts:
        require(part["type"] in ("input_text", "input_image"), f"Invalid value: '{part['type']}'")
        if part["type"] == "input_image":
            require(isinstance(part["image_url"], str), "image_url must be a string")
            head, data = part["image_url"].removeprefix("data:").split(";base64,")
            require(head in IMAGE_TYPES, "The image data is in an unsupported format")
            seen.images.append(SeenImage(head, base64.b64decode(data, validate=True)))
    return seen


def _add_output(seen, kind, item, model):
    if kind == "reasoning":
        require(isinstance(item["summary"], list), "summary must be an array")
        owner, _, thought = base64.b64decode(item["encrypted_content"]).decode().partition("\n")
        problem = f"The encrypted content for item {item['id']} could not be verified."
        require(owner == model, problem)
        seen.thinking += thought
    elif kind == "function_call":
        require(0 < len(item["call_id"]) <= 64, "call_id is at most 64 characters")
        seen.calls.append(Call(item["name"], json.loads(item["arguments"]), item["call_id"]))
    elif isinstance(item["content"], str):
        seen.text += item["content"]
    else:
        for part in item["content"]:
            require(part["type"] in ("output_text", "refusal"), f"Invalid value: '{part['type']}'")
            seen.text += part.get("text", "")
