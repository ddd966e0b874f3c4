"""A look into segment files that, unlike kafka-dump-log.sh, costs no start of a JVM."""

import struct
from collections.abc import Iterable
from pathlib import Path

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
CODEC_BITS = 0b111
LENGTH_AND_ATTRIBUTES = struct.Struct(">8x i 9x h")
BYTES_OUTSIDE_LENGTH = 12


def stored_codecs(segments: Iterable[Path]) -> set[str]:
    """Every codec that a batch in these files is stored under."""
    found = set()
    for segment in segments:
        data, position = segment.read_bytes(), 0
        while position < len(data):
            length, attributes = LENGTH_AND_ATTRIBUTES.unpack_from(data, position)
            found.add(CODECS[attributes & CODEC_BITS])
            position += BYTES_OUTSIDE_LENGTH + length
    return found
