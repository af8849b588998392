"""Messages that a bridge's bot encrypts in another user's name."""

import pytest

from cornbot.matrix.crypto import Crypto, Undecryptable

GHOST = "@whatsapp_123:localhost"


@pytest.fixture
def bridges(monkeypatch):
    """The value of access.bridges for every device, which a test may change as a reload does."""
    listed, open_crypto = [], Crypto.open
    monkeypatch.setattr(Crypto, "open", lambda *args: open_crypto(*args, bridges=lambda: listed))
    return listed


async def test_a_bridges_key_counts_for_anyone_but_the_bot(bridges, ann, ben):
    room = await ann.room(ben)
    bridges.append(ben.user_id)
    relayed = {**await ben.say(room, "from afar"), "sender": GHOST}
    # The key is lost on the way, so Ann has to ask the bridge for it.
    await ann.poll()
    assert await ann.read(relayed, ben) == "from afar"

    assert "does not belong" in (await ann.refusal({**relayed, "sender": ann.user_id})).reason
    copy = {**relayed, "sender": "@eve:localhost", "event_id": "$copy"}
    assert "copy of an earlier message" in (await ann.refusal(copy)).reason

    bridges.clear()
    with pytest.raises(Undecryptable, match=r"access\.bridges"):
        await ann.crypto.decrypt(room, relayed)
