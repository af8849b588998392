"""What the holder of an HTTP token may do.

A turn that a token asks for runs as a user, like every other turn, so that usage is counted and
budgets apply. That user is on a server under the reserved domain `.invalid`, so no Matrix account
can have the same id.
"""

from pydantic import SecretStr

from cornbot.config.settings import SCOPES, Settings, TokenSettings
from cornbot.core.ids import RoomId, UserId, localpart_of, server_of

OPERATOR_TOKEN = "http.token"
"""The name of the operator's token. No scoped token can have it, because it contains a dot."""
_SERVER = "token.invalid"


def token_user(name: str) -> UserId:
    return UserId(f"@{name}:{_SERVER}")


def is_token_user(user: UserId | None) -> bool:
    return user is not None and server_of(user) == _SERVER


def all_tokens(settings: Settings) -> dict[str, TokenSettings]:
    """Return every token by name. The operator's has every scope, room and model."""
    http = settings.http
    if http is None:
        return {}
    if http.token is None:
        return http.tokens
    operator = TokenSettings.model_construct(
        token=http.token, scopes=SCOPES, rooms=("*",), models=tuple(settings.models)
    )
    return {**http.tokens, OPERATOR_TOKEN: operator}


def token_of(settings: Settings, user: UserId) -> TokenSettings:
    """Return the settings of the token that `user` stands for. A removed token may do nothing."""
    removed = TokenSettings.model_construct(token=SecretStr(""), scopes=(), models=())
    return all_tokens(settings).get(localpart_of(user), removed)


def is_restricted(settings: Settings, user: UserId | None) -> bool:
    """Whether the user's turns get no memory, notes, workspace or tools."""
    return user is not None and is_token_user(user) and not token_of(settings, user).tools


def token_may_use(settings: Settings, label: str, user: UserId, room: RoomId | None) -> bool:
    """Whether a token may use a model. In a room, the model's `rooms` setting applies too."""
    model, allowed = settings.models[label], token_of(settings, user).models
    if allowed is None:
        return model.users is None and model.rooms is None
    in_room = room is None or model.rooms is None or bool({room, "*"} & set(model.rooms))
    return label in allowed and in_room
