"""Detect a file's type from its bytes, since clients often send no media type or a wrong one."""

import re
from enum import Enum, auto


class FileType(Enum):
    """Which decoder a file needs. `OTHER` is tried as text."""

    IMAGE = auto()
    PDF = auto()
    AUDIO = auto()
    OTHER = auto()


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
    return FileType.AUDIO if audio_extension(data) else FileType.OTHER


def audio_extension(data: bytes) -> str | None:
    """Return the usual extension of a recording's format, or None if it is no recording."""
    for extension, signature in _AUDIO_SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return extension
    return None
