import pytest

from cornbot.db import pending_uploads
from cornbot.feature import EraseMessages, EraseRoom, EraseUser, MessageRef
from cornbot.features.speech import queries
from tests.db.conftest import db, open_db

__all__ = ["db", "open_db"]


@pytest.mark.parametrize(
    "what",
    [EraseMessages("!a", [], [MessageRef("!a", "msg_a")]), EraseUser("@a:x"), EraseRoom("!a")],
    ids=["message", "user", "room"],
)
async def test_an_erased_answer_is_not_spoken_and_its_sound_is_deleted(db, what):
    def erase_one_of_two(tx):
        for name in "ab":
            room, answer = f"!{name}", f"msg_{name}"
            queries.add_request(tx, queries.SpeechRequest(answer, room, room, f"@{name}:x"))
            upload = pending_uploads.PendingUpload(name, room, answer, room, None, "a.ogg", b"Ogg")
            pending_uploads.add(tx, upload)
        queries.erase(tx, what)
        return list(queries.next_requests(tx, frozenset())), pending_uploads.waiting_rooms(tx)

    assert await db.write(erase_one_of_two) == (["!b"], ["!b"])
