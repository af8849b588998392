"""The package works once installed, away from the checkout.

With CORNBOT_TEST_PYTHONS="python3.11 python3.13", pip installs both the wheel and the last commit
on each of those. Without it, uv installs the wheel on this Python, which is much quicker.
"""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from cornbot.demo.child_process import Process, free_port
from tests.support.bytecode import copy_bytecode

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv"]
PYTHONS = os.environ.get("CORNBOT_TEST_PYTHONS", "").split()
WAYS = [(python, source) for python in PYTHONS for source in ("wheel", "git")]


def install(python, source, folder):
    def run(*command):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    package = f"git+file://{ROOT}"
    if source == "wheel":
        run(*UV, "build", "--wheel", "--out-dir", folder, ROOT)
        [package] = folder.glob("*.whl")
    if PYTHONS:
        run(python, "-m", "venv", "venv")
        run(folder / "venv/bin/pip", "install", package)
    else:
        run(*UV, "venv", "--python", python, "venv")
        run(*UV, "pip", "install", "-p", "venv", "-c", ROOT / "requirements.lock", package)
        copy_bytecode(folder / "venv")
    return folder / "venv/bin/cornbot"


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("python", "source"), WAYS or [(sys.executable, "wheel")])
async def test_an_installed_cornbot_answers_in_a_thread(python, source, tmp_path, new_bot, alice):
    program = await asyncio.to_thread(install, python, source, tmp_path)
    listen = f"127.0.0.1:{free_port()}"
    bot = await new_bot({"http": {"listen": listen, "token": "t"}}, start=False)
    command = [program, "run", "--config", bot.config_file]
    log = bot.folder / "cornbot.log"
    bot.process = Process("cornbot", command, log, {"PYTHONPATH": ""}, cwd=bot.folder)
    await bot.ready()

    thread = await (await alice.room(bot, encrypted=True)).thread()
    answer = await thread.ask("Are you there?")
    assert (answer.text, answer.thread) == ("You said: Are you there?", thread.root)
    async with aiohttp.request(
        "GET", f"http://{listen}/", headers={"Authorization": "Bearer t"}
    ) as page:
        assert "<script" in await page.text()
    assert await bot.stop() == 0
