"""What reminders add to the tests of an upgrade, of erasing a person, and of removing a feature."""

import re
import shutil

from tests.support.model import Call, Reply


async def before_upgrade(room, model):
    model.script(Reply(Call("set_reminder", {"text": "Pack the tent", "at": "tomorrow 09:00"})))
    await room.ask("Remind me to pack")


async def after_upgrade(room):
    assert "Pack the tent" in (await room.ask("!reminders")).text


async def store_personal_data(direct, model):
    """Return the words that must be exported, and then erased."""
    await direct.ask("!timezone Asia/Tokyo")
    model.script(Reply(Call("set_reminder", {"text": "bobsreminder", "in_minutes": 600})), "Set.")
    await direct.ask("Remind me")
    return {"bobsreminder"}


def check_export(export):
    assert export["preferences"] == [{"time_zone": "Asia/Tokyo"}]


def check_erasure_preview(output):
    assert "reminders: 1" in output


def remove_feature(package):
    app = package / "app.py"
    wiring, removed = re.subn(r'.*"cornbot\.features\.reminders.*\n', "", app.read_text())
    assert removed == 1
    app.write_text(wiring)
    shutil.rmtree(package / "features/reminders")


def check_removed(tools, help_text):
    assert "set_reminder" not in tools and "!reminders" not in help_text
