"""Find the duration and waveform of an Ogg Opus recording, without decoding it.

A decoder would more than double the size of the plain install. The container (RFC 3533 and
RFC 7845) gives the exact duration. The waveform comes from the sizes of the packets, because Opus
spends many bytes on speech and few on pauses. At a constant bit rate it is therefore flat.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

# Signature, position in samples, and the number of segments. The other fields are skipped.
_PAGE_HEADER = struct.Struct("<4s2xq12xB")
_FULL_SEGMENT = 255
_HEADER_PACKETS = 2
_SAMPLES_PER_MS = 48
_WAVEFORM_POINTS = 100
_WAVEFORM_MAX = 1024


@dataclass(frozen=True, slots=True)
class Recording:
    """A voice message, in Ogg Opus."""

    data: bytes = field(repr=False)
    duration_ms: int
    waveform: Sequence[int]
    """Up to 100 values from 0 to 1024."""


def parse_recording(data: bytes) -> Recording | None:
    """Return None unless `data` is an Ogg Opus stream of whole pages that holds some sound."""
    packet_sizes: list[int] = []
    offset = size = samples = pre_skip = 0
    while offset + _PAGE_HEADER.size <= len(data):
        signature, position, count = _PAGE_HEADER.unpack_from(data, offset)
        body = offset + _PAGE_HEADER.size + count
        if signature != b"OggS" or (offset == 0 and not data.startswith(b"OpusHead", body)):
            return None
        if offset == 0:
            pre_skip = int.from_bytes(data[body + 10 : body + 12], "little")
        segments = data[body - count : body]
        for segment in segments:
            size += segment
            if segment < _FULL_SEGMENT:
                packet_sizes.append(size)
                size = 0
        samples = max(samples, position)
        offset = body + sum(segments)
    duration_ms = (samples - pre_skip) // _SAMPLES_PER_MS
    if offset != len(data) or duration_ms <= 0 or len(packet_sizes) <= _HEADER_PACKETS:
        return None
    # Matrix allows no integer above 2**53, and no real answer lasts a day.
    return Recording(data, min(duration_ms, 86_400_000), _waveform(packet_sizes[_HEADER_PACKETS:]))


def _waveform(sizes: Sequence[int]) -> list[int]:
    points = min(len(sizes), _WAVEFORM_POINTS)
    spans = [
        sizes[n * len(sizes) // points : (n + 1) * len(sizes) // points] for n in range(points)
    ]
    levels = [sum(span) / len(span) for span in spans]
    low, high = min(levels), max(levels)
    if low == high:
        return [_WAVEFORM_MAX // 2] * points
    return [round((level - low) / (high - low) * _WAVEFORM_MAX) for level in levels]
