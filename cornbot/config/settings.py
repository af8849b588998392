"""The pydantic models of the configuration file: one class for each table."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
)

from cornbot.config.value_types import (
    Account,
    Accounts,
    Amount,
    Count,
    Homeserver,
    Hosts,
    Listen,
    Name,
    Room,
    Rooms,
    RoomsOrAll,
    Strings,
    TimeZone,
    Users,
    json_options,
    lower_case,
    model_url,
    ollama_duration,
    provider_name,
)
from cornbot.core.executor_types import Model


def _base_url(text: str, info: ValidationInfo) -> str:
    return model_url(text, info.data.get("provider", ""))


BaseUrl = Annotated[str, AfterValidator(_base_url)]
# US dollars for a million tokens. The bound keeps a cost within a 64-bit column.
Price = Annotated[Amount, Field(ge=0, le=100_000)]


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )


class MatrixSettings(Table):
    homeserver: Homeserver | None = None
    user_id: Account
    password: SecretStr | None = None
    access_token: SecretStr | None = None
    recovery_key: SecretStr | None = None
    device_name: Name = "cornbot"
    signed_devices_only: bool = False
    key_wait_s: Amount = Field(default=120, ge=0)


class AccessSettings(Table):
    operators: Users
    users: Users = ()
    rooms: Rooms = ()
    bridges: Accounts = ()


class ModelSettings(Table):
    provider: Annotated[Name, BeforeValidator(provider_name)]
    name: Name
    base_url: BaseUrl | None = None
    api_key: SecretStr | None = None
    api: Literal["chat", "responses"] | None = None
    context_tokens: Count | None = Field(default=None, gt=0)
    max_output_tokens: Count | None = Field(default=None, gt=0)
    max_concurrent: Count | None = Field(default=None, gt=0)
    keep_alive: Annotated[str | float | None, BeforeValidator(ollama_duration)] = None
    vision: bool | None = None
    fallback: Name | None = None
    retries: Count = Field(default=3, ge=0)
    options: Annotated[dict[str, Any], AfterValidator(json_options)] = {}
    users: Users | None = None
    rooms: RoomsOrAll | None = None
    daily_tokens: Count | None = Field(default=None, gt=0)
    monthly_cost: Amount | None = Field(default=None, gt=0)
    input_price: Price | None = None
    output_price: Price | None = None
    cache_read_price: Price | None = None
    cache_write_price: Price | None = None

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
            api=self.api,
        )


class ChatSettings(Table):
    system_prompt: str = (
        "You are cornbot, a helpful assistant in a Matrix chat. Answer briefly, in Markdown."
    )
    auto_thread: bool = False
    stream: bool = True
    greeting: bool = True
    catch_up_hours: Amount = Field(default=24, ge=0)
    time_zone: TimeZone = "UTC"


class RoomSettings(Table):
    model: Name | None = None
    system_prompt: str | None = None
    persona: Name | None = None
    locked: bool | None = None
    auto_thread: bool | None = None
    daily_tokens: Count | None = Field(default=None, gt=0)
    monthly_cost: Amount | None = Field(default=None, gt=0)


class UserSettings(Table):
    persona: Name | None = None
    locked: bool = False
    daily_tokens: Count | None = Field(default=None, gt=0)
    monthly_cost: Amount | None = Field(default=None, gt=0)


class PersonaSettings(Table):
    system_prompt: str | None = None
    description: str | None = None
    model: Name | None = None
    voice: Name | None = None


class StorageSettings(Table):
    dir: Path
    vault: Path
    database_url: SecretStr | None = None
    run_log_days: Amount = Field(default=7, ge=0)
    keep_days: Amount | None = Field(default=None, gt=0)
    lease_s: Amount = Field(default=30, gt=0)


class FoldSettings(Table):
    segment_rooms: Rooms = ()
    after_days: Amount = Field(default=7, ge=0)
    max_segments: Count = Field(default=12, ge=0)
    min_days: Amount = Field(default=2, ge=0)
    topic_confidence: Amount = Field(default=0.7, ge=0, le=1)
    excerpt_chars: Count = Field(default=6000, gt=0)
    trusted_writers: Users = ()
    name_encrypted_segments: bool = False


class WorkspaceSettings(Table):
    path: Path
    rooms: RoomsOrAll = ()
    startup: Strings = ()
    startup_timeout_s: Amount = Field(default=600, gt=0)
    connect_timeout_s: Amount = Field(default=30, gt=0)
    tool_timeout_s: Amount = Field(default=120, gt=0)
    approval_timeout_s: Amount = Field(default=300, gt=0)
    allow: Strings = ()
    read_only: Strings = ()
    network: bool = False
    worker: str | None = None


class VoiceSettings(Table):
    provider: Annotated[Literal["openai", "local"], BeforeValidator(provider_name)]
    name: Name
    base_url: BaseUrl | None = None
    api_key: SecretStr | None = None
    language: str | None = None
    users: Users | None = None
    rooms: RoomsOrAll | None = None


class SpeechSettings(Table):
    provider: Annotated[Literal["openai", "local"], BeforeValidator(provider_name)]
    name: Name
    voice: Name | None = None
    base_url: BaseUrl | None = None
    api_key: SecretStr | None = None
    users: Users | None = None
    rooms: RoomsOrAll | None = None


class ImageSettings(Table):
    provider: Annotated[Literal["openai"], BeforeValidator(provider_name)]
    name: Name
    base_url: BaseUrl | None = None
    api_key: SecretStr | None = None
    size: Name | None = None
    users: Users | None = None
    rooms: RoomsOrAll | None = None


class EmbeddingSettings(Table):
    provider: Annotated[Literal["openai", "ollama", "local"], BeforeValidator(provider_name)]
    name: Name
    base_url: BaseUrl | None = None
    api_key: SecretStr | None = None
    rooms: RoomsOrAll | None = None


class MemorySettings(Table):
    default: Literal["on", "read", "off"] = "off"
    chars: Count = Field(default=6000, gt=0)
    embeddings: EmbeddingSettings | None = None


class WebSearchSettings(Table):
    provider: Annotated[Literal["searxng", "brave"], BeforeValidator(lower_case)]
    base_url: BaseUrl | None = None
    api_key: SecretStr | None = None


class WebSettings(Table):
    allow_private: Hosts = ()
    users: Users | None = None
    rooms: RoomsOrAll | None = None
    search: WebSearchSettings | None = None


Scope = Literal["post", "chat", "metrics"]
SCOPES: tuple[Scope, ...] = get_args(Scope)


class TokenSettings(Table):
    token: SecretStr
    scopes: tuple[Scope, ...]
    rooms: RoomsOrAll = ()
    models: Strings | None = None
    tools: bool = False
    daily_tokens: Count | None = Field(default=None, gt=0)
    monthly_cost: Amount | None = Field(default=None, gt=0)
    turns_per_minute: Count | None = Field(default=None, gt=0)


class HttpSettings(Table):
    listen: Listen = "127.0.0.1:8765"
    token: SecretStr | None = None
    tokens: dict[str, TokenSettings] = {}


class LimitSettings(Table):
    config_bytes: Count = Field(default=2**20, gt=0)
    http_body_bytes: Count = Field(default=2 * 2**20, gt=0)
    json_depth: Count = Field(default=64, gt=0)
    attachment_bytes: Count = Field(default=25 * 2**20, gt=0)
    import_bytes: Count = Field(default=2**30, gt=0)
    document_chars: Count = Field(default=3_000_000, gt=0)
    scan_pages: Count = Field(default=50, gt=0)
    waiting_messages: Count = Field(default=100, gt=0)
    turns_per_minute: Count = Field(default=60, gt=0)
    scheduled_turns_per_hour: Count = Field(default=60, gt=0)
    concurrent_turns: Count = Field(default=256, gt=0)
    tool_calls: Count = Field(default=50, gt=0)
    tool_output_bytes: Count = Field(default=64 * 2**10, gt=0)
    web_page_bytes: Count = Field(default=25 * 2**20, gt=0)
    web_page_s: Amount = Field(default=20, gt=0)
    web_pages_per_turn: Count = Field(default=8, gt=0)
    model_silence_s: Amount = Field(default=300, gt=0)
    commit_wait_s: Amount = Field(default=30, gt=0)
    daily_tokens_per_user: Count | None = Field(default=None, gt=0)
    monthly_cost: Amount | None = Field(default=None, gt=0)


class Settings(Table):
    matrix: MatrixSettings
    access: AccessSettings
    models: dict[str, ModelSettings]
    chat: ChatSettings = ChatSettings()
    rooms: dict[Room, RoomSettings] = {}
    users: dict[Account, UserSettings] = {}
    personas: dict[str, PersonaSettings] = {}
    storage: StorageSettings
    fold: FoldSettings = FoldSettings()
    workspaces: dict[str, WorkspaceSettings] = {}
    voice: VoiceSettings | None = None
    speech: SpeechSettings | None = None
    images: ImageSettings | None = None
    memory: MemorySettings = MemorySettings()
    web: WebSettings | None = None
    http: HttpSettings | None = None
    limits: LimitSettings = LimitSettings()
    _sources: tuple[Path, ...] = ()

    @property
    def sources(self) -> tuple[Path, ...]:
        """The configuration file, and every file that a secret came from."""
        return self._sources

    def read_from(self, sources: Iterable[Path]) -> Self:
        copy = self.model_copy()
        copy._sources = tuple(sources)
        return copy
