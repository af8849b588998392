"""`storage.keep_days` deletes old messages, but not the reminders that they asked for."""

from tests.features.personal_data.test_erasure import HOME, KIM, app, eraser, exchange, stored

__all__ = ["app", "eraser", "stored"]


async def test_a_reminder_outlives_the_message_that_asked_for_it(app, eraser, stored):
    def ask(tx):
        old = exchange(tx, HOME, KIM, "old-question", at=100)
        tx.execute(
            "INSERT INTO reminders (call_id, message_id, user_id, room_id, text, is_prompt,"
            " time_zone, due) VALUES ('call', ?, ?, ?, 'weekly-bins', 0, 'UTC', 9e9)",
            *(f"msg_{old[1:]}", KIM, HOME),
        )
        tx.execute("INSERT INTO reminder_sources SELECT ?, number, ? FROM reminders", old, HOME)

    await app.db.write(ask)
    await eraser.expire(200)
    text = stored()
    assert "old-question" not in text and "weekly-bins" in text
