"""Reads each provider's request into one form, refusing what the real server refuses."""

import base64
import json
import re
import time
from dataclasses import dataclass, field

from tests.support.model_script import Call

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
TURN_CONTEXT = re.compile(r"^<context>\n(.*?)\n</context>\n{0,2}", re.DOTALL | re.MULTILINE)
CONTEXT_REPLY = "How can I help?"
ABILITIES = re.compile(r"(\n\n)?^About you in this chat:(\n- .*)+", re.MULTILINE)
IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


class Rejected(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


@dataclass
class SeenImage:
    media_type: str | None
    """Ollama is not told."""
    data: bytes = field(repr=False)


@dataclass
class SeenMessage:
    role: str
    """user, assistant, or tool for one tool result."""
    text: str = ""
    images: list[SeenImage] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    thinking: str = ""
    call_id: str | None = None
    is_error: bool = False


@dataclass
class Request:
    provider: str
    body: dict = field(repr=False)
    headers: dict = field(repr=False)
    system: str = ""
    messages: list[SeenMessage] = field(default_factory=list)
    tools: dict[str, dict] = field(default_factory=dict)
    """By name, each with its `description` and `parameters`."""
    arrived: float = field(default_factory=time.monotonic)
    last_sent: float | None = None
    finished: bool = False
    disconnected: bool = False
    """The client closed the connection before the reply had ended."""

    @property
    def model(self):
        return self.body["model"]

    @property
    def text(self):
        """Everything that the model was given to read, the system prompt included."""
        return "\n".join([self.system, *(message.text for message in self.messages)])

    @property
    def question(self):
        """The last user message, without the turn's context."""
        return next((text for role, text in reversed(self.dialogue) if role == "user"), "")

    @property
    def context(self):
        """The prompt parts that stand beside the question, such as the date."""
        found = (TURN_CONTEXT.search(m.text) for m in self.messages if m.role == "user")
        return next((match[1] for match in found if match), "")

    @property
    def instructions(self):
        """The system prompt, without the paragraph on what the model can and cannot do."""
        return ABILITIES.sub("", self.system)

    @property
    def dialogue(self):
        """The role and text of each message, without the turn's context."""
        return [
            (m.role, TURN_CONTEXT.sub("", m.text) if m.role == "user" else m.text)
            for m in self.messages
            if (m.images or not TURN_CONTEXT.fullmatch(m.text)) and m.text != CONTEXT_REPLY
        ]

    @property
    def results(self):
        """The tool results that follow the last user message."""
        last = max((i for i, m in enumerate(self.messages) if m.role == "user"), default=0)
        return [message for message in self.messages[last:] if message.role == "tool"]

    @property
    def images(self):
        return [image for message in self.messages for image in message.images]


def require(condition, message, status=400):
    if not condition:
        raise Rejected(message, status)


def signature(thinking):
    return base64.b64encode(f"signed:{thinking}".encode()).decode()


def read(provider, raw, headers, reader=None):
    try:
        body = json.loads(raw)
        json.dumps(body, ensure_ascii=False).encode()
    except ValueError as error:
        raise Rejected("The request body is not valid JSON") from error
    request = Request(provider, body, {name.lower(): value for name, value in headers.items()})
    try:
        messages = body["input" if provider == "responses" else "messages"]
        require(body["model"] and messages, "model and messages must not be empty")
        (reader or READERS[provider])(request, body)
    except (KeyError, TypeError, ValueError) as error:
        raise Rejected(f"malformed request: {error!r}") from error
    if provider != "ollama":
        _check_pairs(request.messages)
    return request


def _add_tool(request, name, description, parameters):
    if request.provider != "ollama":
        require(TOOL_NAME.fullmatch(name), f"tool name {name!r} does not match the pattern")
        require(name not in request.tools, "tool names must be unique")
        require(parameters.get("type") == "object", "a tool's schema must have type object")
        top = {"anyOf", "oneOf", "allOf"} & parameters.keys()
        require(not top, "a tool's schema may not have anyOf, oneOf or allOf at the top level")
    request.tools[name] = {"description": description, "parameters": parameters}


def _check_pairs(messages):
    waiting = set()
    for message in messages:
        if message.role == "tool":
            require(message.call_id in waiting, "a tool result has no call just before it")
            waiting.remove(message.call_id)
            continue
        require(not waiting, "a tool call has no result just after it")
        waiting = {call.id for call in message.calls}
        require(len(waiting) == len(message.calls), "tool call ids must be unique")
        for call in message.calls:
            require(TOOL_NAME.fullmatch(call.name), "a tool call's name does not match the pattern")
    require(not waiting, "a tool call has no result just after it")


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text(content):
    return "\n".join(block["text"] for block in _blocks(content) if block["type"] == "text")


def _anthropic(request, body):
    key = request.headers.get("x-api-key") or request.headers.get("authorization")
    require(key, "x-api-key header is required", 401)
    require(body["max_tokens"] > 0, "max_tokens must be positive")
    request.system = _text(body.get("system"))
    for tool in body.get("tools", []):
        _add_tool(request, tool["name"], tool.get("description", ""), tool["input_schema"])
    blocks = [*_blocks(body.get("system"))]
    for message in body["messages"]:
        require(message["role"] in ("user", "assistant"), "unexpected role")
        require(message["content"], "all messages must have non-empty content")
        blocks += _blocks(message["content"])
        request.messages += _anthropic_message(message["role"], _blocks(message["content"]))
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    require(all(text.strip() for text in texts), "text content blocks must be non-empty")
    marks = sum("cache_control" in part for part in [body, *blocks, *body.get("tools", [])])
    require(marks <= 4, "at most 4 blocks may have cache_control")
    ids = [call.id for message in request.messages for call in message.calls]
    require(len(ids) == len(set(ids)), "tool_use ids must be unique")
    require(all(map(CALL_ID.fullmatch, ids)), "tool_use.id does not match the pattern")
    require(request.messages[0].role == "user", "the first message must use the user role")
    require(request.messages[-1].role != "assistant", "the conversation must end with the user")
    thinking = body.get("thinking") or {}
    if thinking.get("type") == "enabled":
        require(thinking["budget_tokens"] < body["max_tokens"], "max_tokens must exceed the budget")
        if request.results:
            asked = max(i for i, m in enumerate(request.messages) if m.role == "user")
            opening = request.messages[asked + 1]
            require(opening.thinking, "an assistant turn must start with a thinking block")


def _anthropic_message(role, blocks):
    results, seen = [], SeenMessage(role, _text(blocks))
    for index, block in enumerate(blocks):
        match role, block["type"]:
            case "user", "tool_result":
                require(index == len(results), "tool_result blocks must come first")
                result = SeenMessage("tool", _text(block.get("content")))
                result.call_id, result.is_error = block["tool_use_id"], block.get("is_error", False)
                require(result.text or not result.is_error, "an error result must have content")
                results.append(result)
            case "user", "image":
                source = block["source"]
                require(source["media_type"] in IMAGE_TYPES, "unsupported image media_type")
                require(len(source["data"]) <= 5 * 2**20, "image exceeds 5 MB maximum")
                data = base64.b64decode(source["data"], validate=True)
                seen.images.append(SeenImage(source["media_type"], data))
            case "assistant", "tool_use":
                require(isinstance(block["input"], dict), "tool_use.input must be an object")
                seen.calls.append(Call(block["name"], block["input"], block["id"]))
            case "assistant", "thinking":
                valid = block["signature"] == signature(block["thinking"])
                require(valid, "invalid signature in thinking block")
                seen.thinking += block["thinking"]
            case _, kind:
                require(kind in ("text", "redacted_thinking"), f"unexpected {kind} block")
    return results if len(results) == len(blocks) else [*results, seen]


def _functions(request, body):
    for tool in body.get("tools") or []:
        function = tool["function"]
        _add_tool(request, function["name"], function.get("description"), function["parameters"])


def _openai(request, body):
    require(body.get("tools") != [], "tools must not be an empty array")
    _functions(request, body)
    for message in body["messages"]:
        content = message.get("content")
        if message["role"] in ("system", "developer"):
            request.system += _text(content)
            continue
        seen = SeenMessage(message["role"], _text(content), call_id=message.get("tool_call_id"))
        seen.thinking = message.get("reasoning_content") or message.get("reasoning") or ""
        for block in _blocks(content):
            if block["type"] == "image_url":
                require(seen.role == "user", "only user messages may hold images")
                head, data = block["image_url"]["url"].split(";base64,")
                seen.images.append(SeenImage(head.removeprefix("data:"), base64.b64decode(data)))
        require(message.get("tool_calls") != [], "tool_calls must not be an empty array")
        for call in message.get("tool_calls") or []:
            require(0 < len(call["id"]) <= 40, "a tool call's id is at most 40 characters")
            function = call["function"]
            seen.calls.append(Call(function["name"], json.loads(function["arguments"]), call["id"]))
        require(content is not None or seen.calls, "content must be a string")
        request.messages.append(seen)


def _ollama(request, body):
    _functions(request, body)
    for message in body["messages"]:
        if message["role"] == "system":
            request.system += message.get("content", "")
            continue
        seen = SeenMessage(message["role"], message.get("content", ""))
        require(isinstance(seen.text, str), "content must be a string")
        seen.thinking, seen.call_id = message.get("thinking", ""), message.get("tool_call_id")
        seen.images = [SeenImage(None, base64.b64decode(i)) for i in message.get("images", [])]
        for call in message.get("tool_calls", []):
            function = call["function"]
            require(isinstance(function["arguments"], dict), "arguments must be an object")
            seen.calls.append(Call(function["name"], function["arguments"], call.get("id")))
        request.messages.append(seen)


READERS = {"anthropic": _anthropic, "ollama": _ollama, "openai": _openai}
