"""Decide who may chat, invite, administer and use a model. Anything not granted is denied."""

from collections.abc import Iterable

from cornbot.config.http_token_users import is_token_user, token_may_use
from cornbot.config.settings import (
    AccessSettings,
    ImageSettings,
    ModelSettings,
    Settings,
    SpeechSettings,
    VoiceSettings,
    WebSettings,
)
from cornbot.core.ids import RoomId, UserId, server_of


def listed(user: UserId, patterns: Iterable[str]) -> bool:
    """Whether the user is named, or is on a server named as `@*:server`."""
    everyone_there = f"@*:{server_of(user)}"
    return any(pattern in (user, everyone_there) for pattern in patterns)


def room_listed(room: RoomId | None, rooms: Iterable[str]) -> bool:
    return room is not None and any(entry in (room, "*") for entry in rooms)


def is_operator(access: AccessSettings, user: UserId) -> bool:
    return listed(user, access.operators)


def may_invite(access: AccessSettings, user: UserId) -> bool:
    return is_operator(access, user) or listed(user, access.users)


def may_chat(access: AccessSettings, user: UserId, room: RoomId) -> bool:
    return may_invite(access, user) or room in access.rooms


def fallback_chain(settings: Settings, label: str) -> list[str]:
    """Return the model's label, followed by those of its fallbacks in order."""
    labels: list[str] = []
    step: str | None = label
    while step in settings.models and step not in labels:
        labels.append(step)
        step = settings.models[step].fallback
    return labels


def may_use(
    model: ModelSettings | VoiceSettings | SpeechSettings | ImageSettings | WebSettings,
    user: UserId | None,
    room: RoomId | None,
) -> bool:
    """Check a model's `users` and `rooms`. An HTTP caller has neither, and is always allowed."""
    if user is None and room is None:
        return True
    user_fits = model.users is None or (user is not None and listed(user, model.users))
    return user_fits and (model.rooms is None or room_listed(room, model.rooms))


def may_use_model(settings: Settings, label: str, user: UserId | None, room: RoomId | None) -> bool:
    """Like `may_use`, but `user` may also stand for an HTTP token, which has its own rules."""
    if user is not None and is_token_user(user):
        return token_may_use(settings, label, user, room)
    return may_use(settings.models[label], user, room)
