"""Create an account, with a registration token or with Synapse's shared secret."""

import hmac
from contextlib import suppress

from cornbot.core.errors import CornbotError, MatrixError
from cornbot.core.ids import Json, UserId
from cornbot.core.json_access import list_at, objects, text_at
from cornbot.matrix.client import Client

_TOKEN_STAGE = "m.login.registration_token"
_DUMMY_STAGE = "m.login.dummy"
_SYNAPSE_ADMIN_API = "/_synapse/admin/v1"
_OTHER_WAYS = "docs/homeservers.md lists the other ways to create the account."


class RegistrationError(CornbotError):
    """The account was not created. The message gives the cause and the fix."""


async def register_with_token(client: Client, name: str, password: str, token: str) -> UserId:
    """Go through the stages of `/register`, and return the id that the homeserver gave."""
    body: Json = {"username": name, "password": password, "inhibit_login": True}
    attempted: list[str] = []
    while True:
        try:
            return _created_id(await client.request("POST", "register", body=body))
        except MatrixError as error:
            if error.status != 401 or "flows" not in error.body:
                raise _explain(error, "Registration may be turned off.") from None
            challenge = error.body
        stage = _next_stage(challenge)
        if stage in attempted:
            raise RegistrationError(
                "The homeserver refused the registration token. It is mistyped, used up or "
                "expired: copy it again, or ask for a new one."
            )
        attempted.append(stage)
        body["auth"] = {"type": stage, "session": challenge.get("session")}
        if stage == _TOKEN_STAGE:
            body["auth"]["token"] = token


def _next_stage(challenge: Json) -> str:
    """Return the next stage of a flow that needs no person: no captcha, e-mail or terms."""
    completed = list_at(challenge, "completed")
    for flow in objects(challenge.get("flows")):
        remaining = [stage for stage in list_at(flow, "stages") if stage not in completed]
        if remaining and all(stage in (_TOKEN_STAGE, _DUMMY_STAGE) for stage in remaining):
            return str(remaining[0])
    raise RegistrationError(
        "The homeserver wants more than a token, such as a captcha, an e-mail address or consent "
        "to its terms. Create the account in a Matrix client, then give its password."
    )


async def register_with_shared_secret(
    client: Client, name: str, password: str, secret: str
) -> UserId:
    """Create an ordinary account through Synapse's admin API. The secret itself is not sent."""
    try:
        nonce = text_at(await client.request("GET", "register", api=_SYNAPSE_ADMIN_API), "nonce")
    except MatrixError as error:
        advice = (
            "Only Synapse has this API, and proxies often hide /_synapse/admin. Give Synapse's own "
            "address, such as http://127.0.0.1:8008."
        )
        raise _explain(error, advice) from None
    signed = "\0".join([nonce, name, password, "notadmin"]).encode(errors="replace")
    mac = hmac.new(secret.encode(errors="replace"), signed, "sha1").hexdigest()
    body = {"nonce": nonce, "username": name, "password": password, "admin": False, "mac": mac}
    try:
        created = await client.request("POST", "register", body=body, api=_SYNAPSE_ADMIN_API)
    except MatrixError as error:
        if error.status == 403:
            raise RegistrationError(
                f"{error} Copy registration_shared_secret from Synapse's homeserver.yaml, "
                "without its quotes."
            ) from None
        raise _explain(error, "Synapse needs registration_shared_secret set.") from None
    # Synapse logs the new account in. Log out, or that device would stay in the account's device
    # list without encryption keys.
    client.token = text_at(created, "access_token")
    with suppress(MatrixError):
        await client.request("POST", "logout")
    client.token = None
    return _created_id(created)


def _created_id(answer: Json) -> UserId:
    if not (user_id := text_at(answer, "user_id")):
        raise RegistrationError(f"The homeserver named no new account. {_OTHER_WAYS}")
    return UserId(user_id)


def _explain(error: MatrixError, advice: str) -> RegistrationError:
    if error.errcode == "M_USER_IN_USE":
        return RegistrationError(f"{error} Choose another id, or give that account's password.")
    if error.errcode in ("M_INVALID_USERNAME", "M_EXCLUSIVE"):
        return RegistrationError(f"{error} Choose another id, in lower case.")
    if error.errcode == "M_WEAK_PASSWORD" or "PASSWORD" in (error.errcode or ""):
        return RegistrationError(f"{error} Give a password that it accepts with --password-file.")
    if error.transient:
        return RegistrationError(f"{error} Try again in a moment.")
    return RegistrationError(f"{error} {advice} {_OTHER_WAYS}")
