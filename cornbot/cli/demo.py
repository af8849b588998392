"""`cornbot demo`: try the bot without accounts or keys."""

from importlib.util import find_spec

import click

from cornbot.core.errors import CornbotError


@click.command("demo")
@click.option(
    "--model",
    metavar="NAME",
    help="A model of the running Ollama, or a Hugging Face repository to download.",
)
def command(model: str | None) -> None:
    """Chat with the bot, with no accounts and no keys.

    Starts a private homeserver on loopback, a local model and the bot, and reads messages from
    the keyboard or a pipe. The model is the smallest of a running Ollama ($OLLAMA_HOST), or else
    a 0.7 GB download that is kept in ~/.cache/cornbot. All else is deleted when you leave.
    """
    if not all(map(find_spec, ["synapse", "rattler", "huggingface_hub"])):
        raise CornbotError(
            "The demo needs a few more packages. In cornbot's source folder, run `make demo`,"
            " or `pip install '.[demo]'`."
        )
    import asyncio

    from cornbot.demo.run import run_demo

    asyncio.run(run_demo(model))
