"""The settings, as the rest of cornbot reads them."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from cornbot.core.ids import UserId
from cornbot.core.turn import Model


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class MatrixSettings(Table):
    homeserver: str | None = None
    user_id: UserId
    password: SecretStr | None = None
    access_token: SecretStr | None = None
    recovery_key: SecretStr | None = None
    device_name: str = "cornbot"
    signed_devices_only: bool = False
    key_wait_s: float = Field(default=120, ge=0)


class AccessSettings(Table):
    operators: tuple[str, ...]
    users: tuple[str, ...] = ()
    rooms: tuple[str, ...] = ()


class ModelSettings(Table):
    provider: str
    name: str
    base_url: str | None = None
    api_key: SecretStr | None = None
    context_tokens: int | None = Field(default=None, gt=0)
    max_output_tokens: int | None = Field(default=None, gt=0)
    max_concurrent: int | None = Field(default=None, gt=0)
    keep_alive: str | float | None = None
    vision: bool | None = None
    fallback: str | None = None
    retries: int = Field(default=3, ge=0)
    options: dict[str, Any] = {}
    users: tuple[str, ...] | None = None
    rooms: tuple[str, ...] | None = None
    daily_tokens: int | None = Field(default=None, gt=0)

    def as_model(self, label: str) -> Model:
        return Model(
            label=label,
            provider=self.provider,
            name=self.name,
            base_url=self.base_url,
            api_key=self.api_key.get_secret_value() if self.api_key else None,
            context_tokens=self.context_tokens,
            max_output_tokens=self.max_output_tokens,
            keep_alive=self.keep_alive,
            vision=self.vision,
            options=self.options,
        )


class ChatSettings(Table):
    system_prompt: str = (
        "You are cornbot, a helpful assistant in a Matrix chat. Answer briefly, in Markdown."
    )
    auto_thread: bool = False
    stream: bool = True
    greeting: bool = True
    catch_up_hours: float = Field(default=24, ge=0)
    time_zone: str = "UTC"


class RoomSettings(Table):
    model: str | None = None
    system_prompt: str | None = None
    auto_thread: bool | None = None
    daily_tokens: int | None = Field(default=None, gt=0)


class StorageSettings(Table):
    dir: Path
    vault: Path
    database_url: SecretStr | None = None
    run_log_days: float = Field(default=7, ge=0)
    lease_s: float = Field(default=30, gt=0)


class FoldSettings(Table):
    segment_rooms: tuple[str, ...] = ()
    after_days: float = Field(default=7, ge=0)
    max_segments: int = Field(default=12, ge=0)
    min_days: float = Field(default=2, ge=0)
    topic_confidence: float = Field(default=0.7, ge=0, le=1)
    excerpt_chars: int = Field(default=6000, gt=0)
    trusted_writers: tuple[str, ...] = ()
    name_encrypted_segments: bool = False


class WorkspaceSettings(Table):
    path: Path
    rooms: tuple[str, ...] = ()
    startup: tuple[str, ...] = ()
    startup_timeout_s: float = Field(default=600, gt=0)
    connect_timeout_s: float = Field(default=30, gt=0)
    tool_timeout_s: float = Field(default=120, gt=0)
    approval_timeout_s: float = Field(default=300, gt=0)
    allow: tuple[str, ...] = ()
    network: bool = False
    worker: str | None = None


class VoiceSettings(Table):
    provider: Literal["openai", "local"]
    name: str
    base_url: str | None = None
    api_key: SecretStr | None = None
    language: str | None = None
    users: tuple[str, ...] | None = None
    rooms: tuple[str, ...] | None = None


class HttpSettings(Table):
    listen: str = "127.0.0.1:8765"
    token: SecretStr


class LimitSettings(Table):
    config_bytes: int = Field(default=2**20, gt=0)
    http_body_bytes: int = Field(default=2 * 2**20, gt=0)
    json_depth: int = Field(default=64, gt=0)
    attachment_bytes: int = Field(default=25 * 2**20, gt=0)
    waiting_messages: int = Field(default=100, gt=0)
    turns_per_minute: int = Field(default=60, gt=0)
    tool_calls: int = Field(default=50, gt=0)
    tool_output_bytes: int = Field(default=64 * 2**10, gt=0)
    model_silence_s: float = Field(default=300, gt=0)
    commit_wait_s: float = Field(default=30, gt=0)
    daily_tokens_per_user: int | None = Field(default=None, gt=0)


class Settings(Table):
    matrix: MatrixSettings
    access: AccessSettings
    models: dict[str, ModelSettings]
    chat: ChatSettings = ChatSettings()
    rooms: dict[str, RoomSettings] = {}
    storage: StorageSettings
    fold: FoldSettings = FoldSettings()
    workspaces: dict[str, WorkspaceSettings] = {}
    voice: VoiceSettings | None = None
    http: HttpSettings | None = None
    limits: LimitSettings = LimitSettings()
