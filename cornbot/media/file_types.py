"""Detect a file's type from its bytes, since clients often send no media type or a wrong one."""

import re
from enum import Enum, auto


class FileType(Enum):
    """Which decoder a file needs. `OTHER` is tried as text."""

    IMAGE = auto()
    PDF = auto()
    DOCUMENT = auto()
    AUDIO = auto()
    OTHER = auto()


ZIP_SIGNATURE = b"PK\3\4"
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_HEAD_BYTES = 65_536
_HTML_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|<\?xml[^>]*>|<!--[^>]*>)*+<(?:!doctype\s+html|html[\s>])",
    re.IGNORECASE,
)
_EMAIL_HEADERS = re.compile(rb"(?:From .*\n)?(?:[!-9;-~]+:.*\n(?:[ \t].*\n)*+)++(?=\r?\n)")
_IMAGE_SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*"
    rb"|....ftyp(?:hei[cxms]|hev[cx]|m[is]f1|avi[fs])",
    re.DOTALL,
)
_AUDIO_SIGNATURES = {
    "ogg": rb"OggS\0",
    "wav": rb"RIFF....WAVE",
    "flac": rb"fLaC[\0\x80]",
    "m4a": rb"....ftyp",
    "webm": rb"\x1a\x45\xdf\xa3",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "mp3": rb"ID3[\2-\4]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "amr": rb"#!AMR",
}


def detect_file_type(data: bytes) -> FileType:
    if _IMAGE_SIGNATURE.match(data):
        return FileType.IMAGE
    if data[:1024].lstrip(b"\xef\xbb\xbf\0\t\r\n ").startswith(b"%PDF-"):
        return FileType.PDF
    if data.startswith((ZIP_SIGNATURE, OLE_SIGNATURE)):
        return FileType.DOCUMENT
    if _HTML_START.match(data[:_HEAD_BYTES]) or is_email(data):
        return FileType.DOCUMENT
    return FileType.AUDIO if audio_extension(data) else FileType.OTHER


def is_email(data: bytes) -> bool:
    """Whether a mail program saved this. A note that begins with "From:" is not enough."""
    headers = _EMAIL_HEADERS.match(data[:_HEAD_BYTES])
    names = set(re.findall(rb"(?m)^([\w-]+):", headers[0].lower())) if headers else set()
    return b"from" in names and bool(names & {b"message-id", b"mime-version", b"content-type"})


def audio_extension(data: bytes) -> str | None:
    """Return the usual extension of a recording's format, or None if it is no recording."""
    for extension, signature in _AUDIO_SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return extension
    return None
