"""Choose the demo's model: one in a running Ollama, or else a small one to download."""

import os
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
import ollama

from cornbot.core.cache_folder import cache_folder
from cornbot.core.errors import ConfigError
from cornbot.core.ids import Json
from cornbot.demo.ollama import Ollama
from cornbot.providers.ollama import ollama_url

SMALL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


async def find_model(
    wanted: str | None, folder: Path, stack: AsyncExitStack, report: Callable[[str], None]
) -> Json:
    """Return a [models] table. A private Ollama is started if no running one has the model."""
    url = ollama_url(os.environ.get("OLLAMA_HOST", ""))
    installed = await _chat_models(url)
    for name in installed:
        if wanted in (None, name, name.removesuffix(":latest")):
            report(f"Using {name} from the Ollama at {url}")
            return {"provider": "ollama", "name": name, "base_url": url}
    if wanted and wanted.count("/") != 1:
        offer = f"The Ollama at {url} has: {', '.join(installed)}." if installed else ""
        raise ConfigError(
            f"--model {wanted} is neither a model of a running Ollama nor a Hugging Face"
            f" repository such as {SMALL_MODEL}. {offer}".strip()
        )
    private = Ollama(folder, cache_folder(), report)
    stack.push_async_callback(private.stop)
    await private.start()
    return {
        "provider": "ollama",
        "name": await private.provide(wanted or SMALL_MODEL),
        "base_url": private.url,
        # A model this small sometimes never stops writing. At Ollama's default temperature of 0.8,
        # it also strays from the question.
        "max_output_tokens": 400,
        "options": {"temperature": 0.2, "num_thread": _threads()},
    }


def _threads() -> int:
    """Return how many threads Ollama should use, which is half the number of cores.

    Its threads busy-wait for each other, so all of them stall if one has to share its core.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 2
    return min(max(cores // 2, 1), 8)


async def _chat_models(url: str) -> list[str]:
    """The local models that can chat, smallest first, so that the first answer comes soon."""
    try:
        async with ollama.AsyncClient(url, timeout=5) as client:
            models = sorted((await client.list()).models, key=lambda model: model.size or 0)
            return [
                name
                for model in models
                if (name := model.model)
                and not name.endswith("cloud")
                and "completion" in ((await client.show(name)).capabilities or ["completion"])
            ]
    except (ConnectionError, httpx.HTTPError, ollama.ResponseError, ValueError):
        return []
