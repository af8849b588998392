"""Writes a scripted reply in each provider's streaming format."""

import base64
import json
import secrets

from tests.support.model_requests import signature


def _json(data):
    # Real servers leave this line end unescaped.
    return json.dumps(data).replace("\\u0085", "\x85")


def _sse(data, event=None):
    return (f"event: {event}\n" if event else "") + f"data: {_json(data)}\n\n"


def _halves(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


class AnthropicStream:
    content_type = "text/event-stream"

    def __init__(self, request, prompt_tokens, cached):
        self.request, self.prompt_tokens = request, prompt_tokens
        self.cached = cached
        self.cache_written = 0
        self.index, self.kind, self.thought = -1, None, ""

    @staticmethod
    def error(status, message):
        kinds = {
            400: "invalid_request_error",
            401: "authentication_error",
            403: "permission_error",
            404: "not_found_error",
            413: "request_too_large",
            429: "rate_limit_error",
            529: "overloaded_error",
        }
        kind = kinds.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def _event(self, name, **fields):
        return _sse({"type": name, **fields}, name)

    def _delta(self, kind, **fields):
        return self._event("content_block_delta", index=self.index, delta={"type": kind, **fields})

    def _close(self):
        out = ""
        if self.kind == "thinking":
            out = self._delta("signature_delta", signature=signature(self.thought))
        if self.kind:
            out += self._event("content_block_stop", index=self.index)
        self.kind, self.thought = None, ""
        return out

    def _open(self, kind, **fields):
        if kind == self.kind != "tool_use":
            return ""
        out = self._close()
        self.index, self.kind = self.index + 1, kind
        block = {"type": kind, **fields}
        return out + self._event("content_block_start", index=self.index, content_block=block)

    def start(self):
        message = {
            "id": f"msg_{secrets.token_hex(8)}",
            "type": "message",
            "role": "assistant",
            "model": self.request.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {
                "input_tokens": self.prompt_tokens - self.cached - self.cache_written,
                "cache_creation_input_tokens": self.cache_written,
                "cache_read_input_tokens": self.cached,
                "output_tokens": 1,
            },
        }
        return self._event("message_start", message=message) + self._event("ping")

    def text(self, piece):
        return self._open("text", text="") + self._delta("text_delta", text=piece)

    def think(self, piece):
        out = self._open("thinking", thinking="", signature="")
        self.thought += piece
        return out + self._delta("thinking_delta", thinking=piece)

    def call(self, call):
        call_id = call.id or f"toolu_{secrets.token_hex(12)}"
        out = self._open("tool_use", id=call_id, name=call.name, input={})
        pieces = _halves(call.arguments) if call.arguments else [""]
        return out + "".join(self._delta("input_json_delta", partial_json=p) for p in pieces)

    def fail(self, status, message):
        return _sse(self.error(status, message), "error")

    def end(self, finish, completion_tokens):
        words = {"stop": "end_turn", "length": "max_tokens", "tools": "tool_use"}
        delta = {"stop_reason": words.get(finish, finish), "stop_sequence": None}
        usage = {"output_tokens": completion_tokens}
        out = self._close() + self._event("message_delta", delta=delta, usage=usage)
        return out + self._event("message_stop")


class OpenAIStream:
    content_type = "text/event-stream"

    def __init__(self, request, prompt_tokens, cached):
        self.request, self.prompt_tokens = request, prompt_tokens
        self.calls = 0
        self.head = {
            "id": f"chatcmpl-{secrets.token_hex(8)}",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": request.model,
        }

    @staticmethod
    def error(status, message):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def _delta(self, finish=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return _sse({**self.head, "choices": [choice]})

    def start(self):
        return self._delta(role="assistant", content="")

    def text(self, piece):
        return self._delta(content=piece)

    def think(self, piece):
        return self._delta(reasoning_content=piece)

    def call(self, call):
        index, self.calls = self.calls, self.calls + 1
        opening = {
            "index": index,
            "id": call.id or f"call_{secrets.token_hex(12)}",
            "type": "function",
            "function": {"name": call.name, "arguments": ""},
        }
        rest = [{"index": index, "function": {"arguments": p}} for p in _halves(call.arguments)]
        return "".join(self._delta(tool_calls=[part]) for part in [opening, *rest])

    def fail(self, status, message):
        return _sse(self.error(status, message))

    def end(self, finish, completion_tokens):
        out = self._delta({"tools": "tool_calls", "refusal": "content_filter"}.get(finish, finish))
        if self.request.body.get("stream_options", {}).get("include_usage"):
            usage = {
                "prompt_tokens": self.prompt_tokens,
                "completion_tokens": completion_tokens,
                "total_tokens": self.prompt_tokens + completion_tokens,
            }
            out += _sse({**self.head, "choices": [], "usage": usage})
        return out + "data: [DONE]\n\n"


class ResponsesStream:
    content_type = "text/event-stream"
    error = staticmethod(OpenAIStream.error)

    def __init__(self, request, prompt_tokens, cached):
        self.request, self.prompt_tokens, self.cached = request, prompt_tokens, cached
        self.response = {"id": f"resp_{secrets.token_hex(8)}", "object": "response", "error": None}
        self.output, self.item, self.written = [], None, ""
        self.sequence = 0

    def _event(self, name, **fields):
        self.sequence += 1
        return _sse({"type": name, "sequence_number": self.sequence, **fields}, name)

    def _item_event(self, name, **fields):
        return self._event(name, output_index=len(self.output), **fields)

    def _open(self, kind, prefix, **fields):
        if self.item and self.item["type"] == kind != "function_call":
            return ""
        out, item_id = self._close(), f"{prefix}_{secrets.token_hex(8)}"
        if self.output and self.output[-1]["type"] == "reasoning":
            item_id += f"_after_{self.output[-1]['id']}"
        self.item = {"type": kind, "id": item_id, **fields}
        return out + self._item_event("response.output_item.added", item=self.item)

    def _close(self):
        if not self.item:
            return ""
        item, written, self.item, self.written = self.item, self.written, None, ""
        if item["type"] == "reasoning":
            secret = f"{self.request.model}\n{written}".encode()
            if "reasoning.encrypted_content" in self.request.body.get("include", ()):
                item["encrypted_content"] = base64.b64encode(secret).decode()
        elif item["type"] == "message":
            part = {"type": "output_text", "text": written, "annotations": []}
            item |= {"content": [part], "status": "completed"}
        else:
            item |= {"arguments": written, "status": "completed"}
        out = self._item_event("response.output_item.done", item=item)
        self.output.append(item)
        return out

    def _delta(self, name, piece):
        self.written += piece
        return self._item_event(name, item_id=self.item["id"], delta=piece)

    def start(self):
        return self._event("response.created", response=self.response | {"status": "in_progress"})

    def text(self, piece):
        out = self._open("message", "msg", role="assistant", content=[], status="in_progress")
        return out + self._delta("response.output_text.delta", piece)

    def think(self, piece):
        out = self._open("reasoning", "rs", summary=[])
        self.written += piece
        return out

    def call(self, call):
        call_id = call.id or f"call_{secrets.token_hex(12)}"
        out = self._open("function_call", "fc", call_id=call_id, name=call.name, arguments="")
        name = "response.function_call_arguments.delta"
        return out + "".join(self._delta(name, piece) for piece in _halves(call.arguments))

    def fail(self, status, message):
        codes = {400: "invalid_prompt", 429: "rate_limit_exceeded"}
        error = {"code": codes.get(status, "server_error"), "message": message}
        failed = self.response | {"status": "failed", "error": error}
        return self._event("response.failed", response=failed)

    def end(self, finish, completion_tokens):
        out = self._close()
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(finish)
        status = "incomplete" if reason else "completed"
        response = self.response | {
            "status": status,
            "incomplete_details": reason and {"reason": reason},
            "output": self.output,
            "usage": {
                "input_tokens": self.prompt_tokens,
                "input_tokens_details": {"cached_tokens": self.cached},
                "output_tokens": completion_tokens,
                "total_tokens": self.prompt_tokens + completion_tokens,
            },
        }
        return out + self._event(f"response.{status}", response=response)


class OllamaStream:
    content_type = "application/x-ndjson"

    def __init__(self, request, prompt_tokens, cached):
        self.request, self.prompt_tokens = request, prompt_tokens

    @staticmethod
    def error(status, message):
        return {"error": message}

    def _line(self, message, **fields):
        line = {
            "model": self.request.model,
            "created_at": "2025-01-01T00:00:00Z",
            "message": {"role": "assistant", "content": "", **message},
            "done": False,
        }
        return _json(line | fields) + "\n"

    def start(self):
        return ""

    def text(self, piece):
        return self._line({"content": piece})

    def think(self, piece):
        return self._line({"thinking": piece})

    def call(self, call):
        function = {"name": call.name, "arguments": call.arguments}
        return self._line({"tool_calls": [{"function": function}]})

    def fail(self, status, message):
        return json.dumps(self.error(status, message)) + "\n"

    def end(self, finish, completion_tokens):
        return self._line(
            {},
            done=True,
            done_reason="length" if finish == "length" else "stop",
            prompt_eval_count=self.prompt_tokens,
            eval_count=completion_tokens,
        )


STREAMS = {
    "anthropic": AnthropicStream,
    "ollama": OllamaStream,
    "openai": OpenAIStream,
    "responses": ResponsesStream,
}
