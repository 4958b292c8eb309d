"""Framing: SLIP (RFC 1055) around a body and its CRC-32.

The delimiter never occurs inside a frame, so the next one resynchronises any receiver.
"""

import zlib

END, ESCAPE = b"\xc0", b"\xdb"
_ESCAPED_END, _ESCAPED_ESCAPE = b"\xdb\xdc", b"\xdb\xdd"
MAX_FRAME_BYTES = 2 * (65535 + 16)


def encode_frame(body: bytes) -> bytes:
    """Append the CRC-32 to `body`, escape both, and add the delimiters."""
    body_with_crc = body + _compute_crc(body)
    return END + body_with_crc.replace(ESCAPE, _ESCAPED_ESCAPE).replace(END, _ESCAPED_END) + END


class Deframer:
    """Splits a byte stream into frame bodies, in bounded memory."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def extract_bodies(self, data: bytes) -> list[bytes | None]:
        """Return the body of each frame that `data` completes, or None for a damaged frame."""
        *tails, unfinished = data.split(END)
        bodies = []
        for tail in tails:
            escaped = bytes(self._pending) + tail
            self._pending.clear()
            if escaped:
                body_with_crc = escaped.replace(_ESCAPED_END, END).replace(_ESCAPED_ESCAPE, ESCAPE)
                body = body_with_crc[:-4]
                bodies.append(body if body and body_with_crc[-4:] == _compute_crc(body) else None)
        self._pending += unfinished
        del self._pending[MAX_FRAME_BYTES:]
        return bodies


def _compute_crc(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4, "little")
