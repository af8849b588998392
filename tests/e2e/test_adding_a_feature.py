"""A feature is added, and another removed, as CONTRIBUTING.md describes it."""

import re
import shutil

from cornbot.db.migrations import known_migrations
from tests.support.bot import REPOSITORY
from tests.support.feature_steps import feature_steps


async def test_a_feature_is_one_folder_and_one_line(new_bot, alice, model, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(REPOSITORY / "cornbot", source / "cornbot")
    page = (REPOSITORY / "CONTRIBUTING.md").read_text()
    files = re.findall(r"^`(cornbot/features/\S+)`[^\n]*\n\n```\w+\n(.*?)```", page, re.M | re.S)
    for name, text in files:
        path = source / name.replace("NNNN", f"{known_migrations()[-1].number + 1:04}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    new_line = re.search(r'"cornbot\.features\.nicknames.*', page)[0] + "\n"
    app = source / "cornbot/app.py"
    wiring, replaced = re.subn(r'(?="cornbot\.features\.archive)', new_line, app.read_text())
    assert replaced == 1
    app.write_text(wiring)
    for step in feature_steps("remove_feature"):
        step(source / "cornbot")

    room = await alice.room(await new_bot(env={"PYTHONPATH": str(source)}))
    command = await room.say("!callme Captain")
    assert (await room.answer_to(command)).text == "Saved."
    await room.ask("Hello")
    assert 'Call the asker "Captain".' in model.last_request.text
    listed = (await room.ask("!help")).text
    assert "!callme" in listed
    for check in feature_steps("check_removed"):
        check(model.last_request.tools, listed)

    await room.redact(command)
    await room.ask("Hello again")
    assert "Captain" not in model.last_request.text
