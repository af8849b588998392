"""An AI assistant for Matrix. These names, the whole Python API, are what an executor needs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cornbot.core.errors import CornbotError, ModelError
    from cornbot.core.executor_types import (
        Executor,
        Image,
        Message,
        Model,
        Tool,
        ToolCall,
        ToolResult,
        Turn,
    )
    from cornbot.core.model_output_envelope import (
        PROTOCOL_VERSION,
        Record,
        RuntimeMessage,
        Usage,
        is_conversation_message,
    )

__all__ = [
    "PROTOCOL_VERSION",
    "CornbotError",
    "Executor",
    "Image",
    "Message",
    "Model",
    "ModelError",
    "Record",
    "RuntimeMessage",
    "Tool",
    "ToolCall",
    "ToolResult",
    "Turn",
    "Usage",
    "is_conversation_message",
]

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in ("model_output_envelope", "errors", "executor_types"):
                if hasattr(module := import_module(f"cornbot.core.{home}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module 'cornbot' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
