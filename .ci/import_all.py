"""Imports every module of an installed cornbot, and fails if one needs an undeclared package."""

import importlib
import pkgutil

import cornbot
from cornbot.store.migrations import known_migrations

FROM_EXTRAS = {"huggingface_hub", "procrastinate", "psycopg", "psycopg_pool"}
FROM_EXTRAS |= {"ctranslate2", "faster_whisper", "numpy", "safetensors"}

for module in pkgutil.walk_packages(cornbot.__path__, "cornbot."):
    if module.name.endswith("__main__"):
        continue
    try:
        importlib.import_module(module.name)
    except ModuleNotFoundError as error:
        if error.name not in FROM_EXTRAS:
            raise
assert known_migrations(), "the schema files are missing from the package"
