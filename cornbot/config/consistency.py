"""Check the rules that involve more than one setting."""

import re
from collections.abc import Iterator

from cornbot.config.access import is_operator
from cornbot.config.error_messages import Problem, closest
from cornbot.config.key_line_numbers import Key
from cornbot.config.settings import Settings


def missing_login(settings: Settings) -> Iterator[Problem]:
    if not (settings.matrix.password or settings.matrix.access_token):
        yield Problem(
            ("matrix", "password"),
            "is missing. Add password, password_file or password_env, load the systemd "
            "credential matrix.password, or give an access_token in one of those ways.",
        )


def missing_database(settings: Settings) -> Iterator[Problem]:
    if not settings.storage.database_url:
        yield Problem(
            ("storage", "database_url"),
            "is missing. A worker needs the same as its gateway's. "
            "On SQLite, `cornbot run` runs the turns itself.",
        )


def inconsistencies(settings: Settings) -> Iterator[Problem]:
    if not set(settings.access.operators) - {settings.matrix.user_id}:
        yield Problem(
            ("access", "operators"),
            "names no person, so nobody could administer the bot. "
            "Add your own Matrix id, which must not be the bot's.",
        )
    url = settings.storage.database_url
    if url and not re.match(r"postgres(ql)?://", url.get_secret_value()):
        yield Problem(
            ("storage", "database_url"), 'must start with "postgresql://". Remove it for SQLite.'
        )
    yield from _model_problems(settings)
    yield from _token_problems(settings)
    yield from _persona_problems(settings)
    yield from _workspace_problems(settings)
    yield from _web_search_problems(settings)


def _model_problems(settings: Settings) -> Iterator[Problem]:
    if "default" not in settings.models:
        yield Problem(("models", "default"), "is missing. Name one model [models.default].")
    for label, model in settings.models.items():
        if not re.fullmatch(r"\S+", label):
            yield Problem(("models", label), "needs a name without spaces, for !model to take.")
        if model.fallback == label:
            yield Problem(("models", label, "fallback"), "is this same model. Name another.")
        else:
            yield from _check_model_exists(settings, ("models", label, "fallback"), model.fallback)
        prices = (
            model.input_price,
            model.output_price,
            model.cache_read_price,
            model.cache_write_price,
        )
        if any(price is not None for price in prices) and None in prices[:2]:
            yield Problem(
                ("models", label, "input_price" if model.input_price is None else "output_price"),
                "is missing. A model with prices of its own needs input_price and output_price.",
            )
        if model.context_tokens and (model.max_output_tokens or 0) >= model.context_tokens:
            yield Problem(
                ("models", label, "max_output_tokens"),
                f"leaves no room for a question. Set it below {model.context_tokens}, "
                "or raise context_tokens.",
            )
    for room, overrides in settings.rooms.items():
        yield from _check_model_exists(settings, ("rooms", room, "model"), overrides.model)


def _check_model_exists(settings: Settings, key: Key, label: str | None) -> Iterator[Problem]:
    if label is not None and label not in settings.models:
        near = closest(label, settings.models)
        fix = f'Did you mean "{near}"?' if near else f"Use one of: {', '.join(settings.models)}."
        yield Problem(key, f'is "{label}", but there is no [models.{label}]. {fix}')


def _persona_problems(settings: Settings) -> Iterator[Problem]:
    for name, persona in settings.personas.items():
        if not re.fullmatch(r"\S+", name) or name.casefold() == "reset":
            yield Problem(("personas", name), 'needs a name without spaces, other than "reset".')
        yield from _check_model_exists(settings, ("personas", name, "model"), persona.model)
    for room, overrides in settings.rooms.items():
        yield from _check_persona_exists(settings, ("rooms", room, "persona"), overrides.persona)
    for user, table in settings.users.items():
        yield from _check_persona_exists(settings, ("users", user, "persona"), table.persona)
        if (table.locked or table.persona) and is_operator(settings.access, user):
            yield Problem(
                ("users", user),
                "is an operator, but `persona` and `locked` apply only in rooms without one. "
                "Move the user to access.users, or set these under [rooms].",
            )


def _check_persona_exists(settings: Settings, key: Key, name: str | None) -> Iterator[Problem]:
    if name is not None and name not in settings.personas:
        near = closest(name, settings.personas)
        fix = f'Did you mean "{near}"?' if near else "Add that table."
        yield Problem(key, f'is "{name}", but there is no [personas.{name}]. {fix}')


def _workspace_problems(settings: Settings) -> Iterator[Problem]:
    owners: dict[str, str] = {}
    for name, workspace in settings.workspaces.items():
        if not re.fullmatch(r"\w[\w.-]*", name):
            yield Problem(("workspaces", name), "needs a name of letters, digits, - and _.")
        if settings.storage.database_url and not workspace.worker:
            yield Problem(
                ("workspaces", name, "worker"),
                "is missing. With storage.database_url, name the worker that has the folder.",
            )
        for room in workspace.rooms:
            if owners.setdefault(room, name) != name:
                yield Problem(
                    ("workspaces", name, "rooms"),
                    f'has "{room}", as does workspaces.{owners[room]}. '
                    "A room has one workspace: remove it from one of them.",
                )


def _web_search_problems(settings: Settings) -> Iterator[Problem]:
    search = settings.web.search if settings.web else None
    if search and search.provider == "searxng" and not search.base_url:
        yield Problem(("web", "search", "base_url"), "is missing. Add your SearXNG's address.")
    if search and search.provider == "brave" and not search.api_key:
        yield Problem(
            ("web", "search", "api_key"), "is missing. Add api_key, api_key_file or api_key_env."
        )


def _token_problems(settings: Settings) -> Iterator[Problem]:
    http = settings.http
    if http is None:
        return
    if http.token is None and not http.tokens:
        yield Problem(
            ("http", "token"),
            "is missing. Add token, token_file or token_env, or an [http.tokens.NAME] table.",
        )
    seen = {http.token}
    for name, table in http.tokens.items():
        key = ("http", "tokens", name)
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,60}", name):
            yield Problem(key, "needs a name of letters, digits, - and _.")
        if table.token in seen:
            yield Problem((*key, "token"), "is the same as another token. Give each its own.")
        seen.add(table.token)
        for label in table.models or ():
            yield from _check_model_exists(settings, (*key, "models"), label)
