"""Start the demo's model, homeserver and bot, run the chat, and clean up."""

import asyncio
import signal
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from cornbot.core.cache_folder import cache_folder
from cornbot.core.clock import Clock
from cornbot.core.ids import Json
from cornbot.demo import launch_daemon
from cornbot.demo.chat import Chat
from cornbot.demo.child_process import Process
from cornbot.demo.model_choice import find_model
from cornbot.demo.synapse import Account, Synapse
from cornbot.demo.terminal_io import Terminal
from cornbot.matrix.client import Client

LOGIN_DETAILS = """
Any Matrix client on this machine can join in, in encrypted rooms too:

  Homeserver  {url}
  User        {you.user_id}
  Password    {you.password}
  The bot     {bot.user_id}
"""


async def run_demo(model: str | None) -> None:
    """Run until the chat ends or a signal comes, then stop every process and delete the data."""
    async with AsyncExitStack() as stack:
        # A signal cancels only this task, so that a second signal cannot interrupt the cleanup.
        demo = asyncio.create_task(_start_and_chat(model, Terminal(), stack))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, demo.cancel)
        with suppress(asyncio.CancelledError):
            await demo


async def _start_and_chat(wanted: str | None, terminal: Terminal, stack: AsyncExitStack) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cornbot-demo-")))
    model = await find_model(wanted, folder / "ollama", stack, terminal.print)

    terminal.print("Starting a private homeserver and the bot")
    synapse = Synapse(folder / "synapse", cache_folder())
    stack.push_async_callback(synapse.stop)
    homeserver = await synapse.start()
    you, bot = await synapse.register("you"), await synapse.register("cornbot")
    launch_daemon.write_config(folder / "config.toml", _config(synapse.url, you, bot, model))
    cornbot = launch_daemon.launch(folder / "config.toml", folder / "cornbot.log")
    stack.push_async_callback(cornbot.stop)
    await launch_daemon.until_ready(cornbot)

    client = Client(synapse.url, Clock())
    stack.push_async_callback(client.close)
    client.token = you.access_token
    room_id = await _open_room(client, bot, cornbot)
    terminal.print(LOGIN_DETAILS.format(url=synapse.url, you=you, bot=bot))
    await _chat(Chat(client, room_id, bot.user_id, terminal), terminal, [homeserver, cornbot])


def _config(homeserver: str, you: Account, bot: Account, model: Json) -> Json:
    return {
        "matrix": {"homeserver": homeserver, "user_id": bot.user_id, "password": bot.password},
        "access": {"operators": [you.user_id]},
        "models": {"default": model},
        "chat": {"auto_thread": True, "greeting": False},
        "memory": {"default": "on"},
        "storage": {"dir": "state"},
    }


async def _open_room(client: Client, bot: Account, cornbot: Process) -> str:
    body = {"preset": "trusted_private_chat", "name": "cornbot demo", "invite": [bot.user_id]}
    room_id = str((await client.request("POST", "createRoom", body=body))["room_id"])

    async def joined() -> bool:
        members = await client.request_with_retry("GET", "rooms", room_id, "joined_members")
        return bot.user_id in members["joined"]

    await cornbot.until(joined)
    return room_id


async def _chat(chat: Chat, terminal: Terminal, servers: list[Process]) -> None:
    async with asyncio.TaskGroup() as group:
        input_task = group.create_task(chat.read_input())
        background = [
            group.create_task(chat.show_answers()),
            group.create_task(_raise_if_one_exits(servers)),
        ]

        def interrupt() -> None:
            if input_task.done():
                return
            if terminal.interactive and chat.can_stop_answer:
                chat.can_stop_answer = False
                background.append(group.create_task(chat.stop_answer()))
            else:
                input_task.cancel()

        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupt)
        await asyncio.wait([input_task])
        for task in background:
            task.cancel()


async def _raise_if_one_exits(servers: list[Process]) -> None:
    while True:
        for server in servers:
            if server.exit_code is not None:
                raise server.failure(f"exited with status {server.exit_code}")
        await asyncio.sleep(1)
