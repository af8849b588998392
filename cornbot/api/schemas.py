"""The request and response bodies of the HTTP API, which are also its OpenAPI schemas."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from cornbot.core.ids import Json
from cornbot.core.run_types import RunStatus


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NewThread(RequestBody):
    model: str | None = Field(default=None, description="The NAME of a [models.NAME] table.")
    workspace: str | None = Field(
        default=None, description="The NAME of a [workspaces.NAME] table."
    )


class NewRun(RequestBody):
    thread_id: str
    input: str = Field(description="The user's message. It may not be blank.")
    assistant_id: str | None = Field(
        default=None,
        pattern=r"^[\x21-\x7e]{1,200}$",
        description="The id to store the answer under. With it, the request is safe to repeat.",
    )


class Problem(BaseModel):
    code: str
    message: str


class Error(BaseModel):
    error: Problem


class Message(BaseModel):
    id: str
    role: Literal["user", "assistant"]
    text: str


class Context(BaseModel):
    state: Literal["none", "waiting", "ready", "failed"] = Field(
        description="Whether the workspace has reported its context; `none` without a workspace."
    )
    workspace: str | None
    generation: int | None
    hash: str | None = Field(description="Of the snapshot that the thread has pinned.")
    dirty: bool = Field(description="Whether a newer snapshot exists.")


class Thread(BaseModel):
    id: str
    model: str | None
    workspace: str | None
    active_run: str | None
    context: Context
    messages: list[Message]


class Usage(BaseModel):
    prompt_tokens: int | float = 0
    completion_tokens: int | float = 0
    total_tokens: int | float = 0


class Run(BaseModel):
    id: str
    thread_id: str
    assistant_id: str
    status: RunStatus
    model: str | None
    output: str = Field(description="The answer, once the run has ended.")
    usage: Usage
    error: Problem | None = Field(description="Why the run failed.")
    timings: Json = Field(description="Milliseconds from the request.")
    created_at: float
    ended_at: float | None


class ProbeResult(BaseModel):
    status: Literal["ok"]
