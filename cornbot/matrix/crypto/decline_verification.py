"""Cancel interactive verification requests that are sent to the bot's device.

`cornbot.chat.decline_verification` cancels those that arrive in a room, with the same words.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json, UserId, derived_id
from cornbot.core.json_access import section, text_at
from cornbot.core.lru_cache import LruCache
from cornbot.matrix.client import Client

log = logging.getLogger(__name__)

CANCEL = "m.key.verification.cancel"
NOTICE = "I cannot take part in a verification. Our messages are encrypted without one."
# The specification tells clients to ignore older requests.
REQUEST_LIFETIME_S = 600

# Older clients begin with `start`, and send no request.
_OPENING_EVENTS = ("m.key.verification.request", "m.key.verification.start")
_REQUESTS_KEPT = 100

OnDeclined = Callable[[UserId, str], Awaitable[None]]
"""Called with the sender and the transaction id of a request that was cancelled."""


def cancel_content() -> Json:
    return {"code": "m.unknown_method", "reason": NOTICE}


class _Request(NamedTuple):
    user_id: UserId
    device_id: str
    transaction_id: str


class VerificationRequests:
    """Collects verification requests and cancels them.

    Requests are kept in memory only. If a restart loses one, it times out in the sender's client.
    """

    def __init__(self, client: Client, on_declined: OnDeclined | None) -> None:
        self.due = asyncio.Event()
        self._client = client
        self._on_declined = on_declined
        self._cancelled: LruCache[_Request, bool] = LruCache(_REQUESTS_KEPT)

    def receive(self, sender: str, event: Json) -> None:
        """Remember a to-device event for `cancel_pending`, if it opens a verification."""
        if event.get("type") not in _OPENING_EVENTS:
            return
        content = section(event, "content")
        sent_ms = content.get("timestamp")
        oldest_ms = (self._client.clock.now() - REQUEST_LIFETIME_S) * 1000
        if isinstance(sent_ms, int) and sent_ms < oldest_ms:
            return
        device_id = text_at(content, "from_device")
        request = _Request(UserId(sender), device_id, text_at(content, "transaction_id"))
        if all(request) and self._cancelled.get(request) is None:
            self._cancelled.put(request, False)
            self.due.set()

    async def cancel_pending(self) -> None:
        """Cancel each pending request.

        Raises MatrixError if the homeserver is unavailable. The requests that could not be
        cancelled stay pending.
        """
        failure = None
        for request, is_cancelled in self._cancelled.items():
            if is_cancelled:
                continue
            try:
                await self._send_cancel(request)
            except MatrixError as error:
                # Anyone can send a request, so one that always fails must not block the others.
                failure = error
                continue
            self._cancelled.put(request, True)
            if self._on_declined:
                await self._on_declined(request.user_id, request.transaction_id)
        if failure:
            raise failure

    async def _send_cancel(self, request: _Request) -> None:
        content = {**cancel_content(), "transaction_id": request.transaction_id}
        body = {"messages": {request.user_id: {request.device_id: content}}}
        try:
            await self._client.request(
                "PUT", "sendToDevice", CANCEL, derived_id("cancel", *request), body=body
            )
        except MatrixError as error:
            if error.is_retryable:
                raise
            log.warning("Could not cancel a verification by %r: %s", request.user_id, error)
        else:
            log.info("Declined a verification request from %r.", request.user_id)
