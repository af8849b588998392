"""Text files, read however an editor saved them."""

import codecs
import re

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class NotText(ValueError):
    def __init__(self, line: int, encoding: str) -> None:
        super().__init__(f"this line is not valid {encoding.upper()}. Save the file as UTF-8.")
        self.line = line


def decode(data: bytes, errors: str = "strict") -> str:
    """The text without its byte order mark, and with every line ending as `\\n`."""
    encoding = _encoding(data)
    try:
        text = data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, "replace")
        raise NotText(len(re.findall(r"\r\n?|\n", before)) + 1, encoding) from None
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff").removesuffix("\x1a"))


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows itself by the zero byte beside an ASCII character.
    if len(data) >= 2 and data[:2].count(0) == 1:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"
