"""Text files, in the encodings that people's editors save."""

import codecs
import re

from cornbot.media.errors import UnreadableError

# UTF-32's marks first, since one of them begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_OTHER_SCRIPTS = ["cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
_OTHER_SCRIPTS += ["cp932", "euc_jp", "gb18030", "big5", "cp949"]
_SAMPLE = 65_536
_NOT_TEXT = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f\ufffd]")


def read_text(data: bytes, limit: int) -> str:
    """At most `limit` + 1 characters, so that the caller can tell that there was more."""
    head = data[: max(_SAMPLE, 8 * limit + 12)]
    decoder = codecs.getincrementaldecoder(_encoding(head))(errors="replace")
    text = decoder.decode(head, final=len(head) == len(data))
    if len(_NOT_TEXT.findall(text)) > len(text) / 50:
        raise UnreadableError(
            "It is not a kind of file that I can read. "
            "I read pictures, PDFs, voice messages, and text or code files."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")[: limit + 1]


def _encoding(data: bytes) -> str:
    for mark, name in _MARKS:
        if data.startswith(mark):
            return name
    sample = data[:_SAMPLE]
    # Without a mark, UTF-16 shows by the zero halves of its spaces and Latin letters.
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > max(len(sample) / 50, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    as_utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace").decode(data + b" ")
    faults = as_utf8.count("\ufffd") - data.count("\ufffd".encode())
    beyond_ascii = len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    # One stray byte in a log does not change what the rest of it is.
    if faults <= beyond_ascii / 4:
        return "utf-8"
    # Western languages have an accent here and there; other scripts have nothing else.
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    if sum(run for run in runs if run > 3) <= max(8, sum(runs) / 3):
        return "cp1252"
    import charset_normalizer

    guess = charset_normalizer.from_bytes(sample, cp_isolation=_OTHER_SCRIPTS).best()
    return guess.encoding if guess else "cp1252"
