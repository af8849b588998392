"""The flags of `cornbot init`, each of which answers one question."""

from dataclasses import dataclass
from typing import BinaryIO


@dataclass(frozen=True, slots=True)
class Flags:
    user_id: str | None = None
    homeserver: str | None = None
    password_file: BinaryIO | None = None
    access_token_file: BinaryIO | None = None
    registration_token_file: BinaryIO | None = None
    shared_secret_file: BinaryIO | None = None
    name: str | None = None
    avatar: str | None = None
    operators: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key_file: BinaryIO | None = None
    daily_tokens: int | None = None
    console: bool | None = None
    time_zone: str | None = None
    memory: bool | None = None
    web: bool | None = None
    searxng_url: str | None = None
    offline: bool = False

    @property
    def creates_account(self) -> bool:
        return bool(self.registration_token_file or self.shared_secret_file)

    @property
    def are_complete(self) -> bool:
        """Whether the flags answer every required question. If so, `init` asks nothing."""
        secret = self.password_file or self.access_token_file or self.creates_account
        return all([self.user_id, secret, self.operators, self.provider, self.model])
