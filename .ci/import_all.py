"""Imports every module of an installed cornbot, and fails if one needs an undeclared package."""

import importlib
from pathlib import Path

import cornbot
from cornbot.core.errors import ConfigError
from cornbot.db.migrations import known_migrations

FROM_EXTRAS = {"huggingface_hub", "procrastinate", "psycopg", "psycopg_pool"}
FROM_EXTRAS |= {"av", "ctranslate2", "faster_whisper", "numpy", "safetensors", "tokenizers"}

root = Path(cornbot.__file__).parent
for file in sorted(root.rglob("*.py")):
    name = ".".join(file.relative_to(root.parent).with_suffix("").parts)
    try:
        importlib.import_module(name.removesuffix(".__init__"))
    except ModuleNotFoundError as error:
        if error.name not in FROM_EXTRAS:
            raise
    except ConfigError as error:
        if "postgres extra" not in str(error):
            raise
assert known_migrations(), "the schema files are missing from the package"
