"""Decide which models and embedders may see a conversation later, as for a summary or a search."""

from collections.abc import Collection, Iterable
from urllib.parse import urlsplit

from cornbot.config.access import fallback_chain, may_use, room_listed
from cornbot.config.settings import EmbeddingSettings, ModelSettings, Settings
from cornbot.config.value_types import is_on_local_network
from cornbot.core.errors import Refused
from cornbot.core.ids import RoomId, UserId
from cornbot.core.session_types import Session
from cornbot.db.interface import Tx
from cornbot.sessions.preferences import model_label


def model_for_users(
    tx: Tx, settings: Settings, session: Session, users: Collection[UserId]
) -> tuple[str, UserId | None]:
    """Return a model, and the user in whose name to call it. Raises Refused if there is none.

    Each of `users` must be allowed the model, and every fallback that the request could reach.
    """
    room = session.room_id
    everyone: list[UserId | None] = [*sorted(users)] or [None]
    for user in everyone:
        label = model_label(tx, settings, session, user)
        models = [settings.models[each] for each in fallback_chain(settings, label)]
        reached = [models[0], *(model for model in models if may_use(model, user, room))]
        if all(may_use(model, other, room) for model in reached for other in everyone):
            return label, user
    raise Refused("No model is open to everyone who took part.")


def may_send_to_model(settings: Settings, label: str, source: RoomId | None, room: RoomId) -> bool:
    """Whether messages from the room `source` may be sent to this model for a turn in `room`.

    The model and each fallback that `room` may use must be allowed in `source` too.
    """

    def open_to(each: str, where: RoomId) -> bool:
        rooms = settings.models[each].rooms
        return rooms is None or room_listed(where, rooms)

    reached = (each for each in fallback_chain(settings, label) if open_to(each, room))
    return source is None or all(open_to(each, source) for each in reached)


def models_allow(settings: Settings, labels: Iterable[str], source: RoomId) -> bool:
    """Whether each of the models may be given what was said in `source`."""
    limits = (settings.models[label].rooms for label in labels if label in settings.models)
    return all(rooms is None or room_listed(source, rooms) for rooms in limits)


def may_embed(settings: Settings, room: RoomId) -> bool:
    """Whether the embedder may be sent a room's messages and questions."""
    embedder = settings.memory.embeddings
    if not embedder or (embedder.rooms is not None and not room_listed(room, embedder.rooms)):
        return False
    models = settings.models.values()
    usable = [m for m in models if m.rooms is None or room_listed(room, m.rooms)]
    is_restricted = any(m.rooms is not None and "*" not in m.rooms for m in models)
    if embedder.provider == "local" or not (is_restricted and all(map(_is_nearby, usable))):
        return True
    # A local OpenAI-compatible server may be a proxy, so being local is not enough. It must also
    # list this room, or have the same address as a model that the room may use.
    return _is_nearby(embedder) and (
        embedder.provider == "ollama"
        or room in (embedder.rooms or ())
        or any(model.base_url == embedder.base_url for model in usable)
    )


def _is_nearby(server: ModelSettings | EmbeddingSettings) -> bool:
    if server.base_url is None:
        return server.provider not in ("anthropic", "openai")
    return server.provider != "anthropic" and is_on_local_network(
        urlsplit(server.base_url).hostname or ""
    )
