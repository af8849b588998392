"""The text of an archive, whichever encoding an editor saved it in."""

import codecs
import re

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_HIGH_RUN = re.compile(rb"[\x80-\xff]+")
_SAMPLE = 64 * 1024


def wide_codec(head: bytes) -> str | None:
    """UTF-16 or UTF-32 if the file starts like one; None where ASCII is stored as ASCII."""
    for mark, codec in _MARKS:
        if head.startswith(mark):
            return codec
    even, odd = head[0:256:2].count(0), head[1:256:2].count(0)
    if odd > 4 * even + 2:
        return "utf-16-le"
    if even > 4 * odd + 2:
        return "utf-16-be"
    return None


def decode(data: bytes, wide: str | None) -> str:
    """Decode any stretch of a file. A character cut at either end becomes U+FFFD."""
    text = data.decode(wide, "replace") if wide else _narrow(data.removeprefix(codecs.BOM_UTF8))
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")


def _narrow(data: bytes) -> str:
    text = data.decode("utf-8", "replace")
    if "\ufffd" not in text:
        return text
    inner = text.strip("\ufffd")
    broken = inner.count("\ufffd")
    sound = len(inner) - len(inner.encode("ascii", "ignore")) - broken
    if sound >= 2 * broken and (sound or not broken):
        return text
    # Western text has its accents one or two at a time, and detectors often misjudge it.
    runs = _HIGH_RUN.findall(data[-_SAMPLE:])
    if sum(map(len, runs)) <= 1.5 * len(runs):
        return data.decode("cp1252", "replace")
    from charset_normalizer import from_bytes

    # Whole lines only, because half a character would rule out the right encoding.
    sample = data[-_SAMPLE:]
    guess = from_bytes(sample[sample.find(b"\n") + 1 : sample.rfind(b"\n")] or sample).best()
    return data.decode(guess.encoding if guess else "cp1252", "replace")
