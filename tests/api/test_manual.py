"""The manual's examples, run as they are printed."""

import asyncio
import os
import re
import subprocess

from tests.support.bot import REPOSITORY
from tests.support.plugins import install_executors


def example(page, language):
    return re.search(f"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)[1]


async def test_the_curl_example_holds_a_conversation(api, model, program, tmp_path):
    program("curl"), program("jq")
    (tmp_path / "http-token").write_text(api.table["token"] + "\n")
    script = example("docs/api.md", "sh").replace("127.0.0.1:8765", api.table["listen"])
    model.script("Noted.", "On Friday.")
    shown = await asyncio.to_thread(
        subprocess.check_output,
        ["sh", "-ec", script],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"]},
        text=True,
    )
    assert shown.startswith('"Noted."\nid: 0\nevent: start\n')
    assert '"text": "On Friday."' in shown


async def test_the_executor_example_answers(api, service, tmp_path, monkeypatch):
    source = example("docs/executors.md", "python")
    monkeypatch.syspath_prepend(install_executors(tmp_path / "site", source, shout="answer"))
    service.configure({"models": {"default": {"provider": "shout"}}})
    assert (await api.ask(await api.thread(), "hello there"))["output"] == "HELLO THERE"
