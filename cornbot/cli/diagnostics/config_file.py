"""Check that other users cannot read secrets in the configuration file."""

import re
from collections.abc import Iterator
from pathlib import Path

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.core.text_decoding import decode_unicode

_INLINE_SECRET = re.compile(
    r"^[^#\n]*\b(password|access_token|recovery_key|api_key|token|database_url)\W? *=", re.MULTILINE
)


def check_config_file(path: Path) -> Iterator[CheckResult]:
    yield CheckResult("ok", "configuration", str(path))
    if path.stat().st_mode & 0o044 and _INLINE_SECRET.search(decode_unicode(path.read_bytes())):
        text = f"{path} holds a secret, and other users can read it. Run: chmod 600 {path}"
        yield CheckResult("warn", "configuration", text)
