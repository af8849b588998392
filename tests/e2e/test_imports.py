"""What a bot with the default configuration loads. Each library costs start time and memory."""

import re

# `import psycopg` is logged even when it is refused, so the list names one of its modules.
ONLY_WHEN_USED = {
    *("anthropic", "openai", "ollama", "httpx", "mcp", "aiohttp.web", "rich", "cryptography"),
    *("psycopg.pq", "procrastinate"),
    *("numpy", "onnxruntime", "tokenizers", "huggingface_hub", "Stemmer"),
    *("PIL", "pypdfium2", "mammoth", "lxml", "trafilatura", "rapidocr", "av", "faster_whisper"),
}


async def test_a_default_bot_answers_without_importing_heavy_libraries(new_bot, alice):
    bot = await new_bot(env={"PYTHONPROFILEIMPORTTIME": "1"})
    room = await alice.room(bot, encrypted=True)
    assert "You said" in (await room.ask("Hello")).text

    imported = set(re.findall(r"^import time:.*\| +(\S+)$", bot.process.output(), re.MULTILINE))
    assert {"aiohttp", "nio"} <= imported
    assert not imported & ONLY_WHEN_USED
