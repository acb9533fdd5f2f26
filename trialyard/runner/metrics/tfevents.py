"""Decodes TensorBoard's event files: checksummed records, each a protocol buffer."""

from __future__ import annotations

import functools
import struct
from typing import BinaryIO, Iterator, NamedTuple

MAX_RECORD = 1 << 20  # A larger one is an image or a graph, and is stepped over.
_CHECKED = 1 << 12  # In a larger one the checksum would take too long.

_STRING, _BFLOAT16, _HALF = 7, 14, 19
# A tensor's dtype -> its layout in `tensor_content`, and the field that lists its values otherwise.
_DTYPES = {
    1: ("<f", 5),
    2: ("<d", 6),
    3: ("<i", 7),
    4: ("<B", 7),
    5: ("<h", 7),
    6: ("<b", 7),
    9: ("<q", 10),
    10: ("<?", 11),
    _BFLOAT16: ("<H", 13),
    17: ("<H", 7),
    _HALF: ("<H", 13),
    22: ("<I", 16),
    23: ("<Q", 17),
}


class Damaged(Exception):
    """Nothing after this point of the file can be trusted."""


class Point(NamedTuple):
    tag: str
    step: int
    value: float | str | None  # None for anything but one number or one text
    plugin: str  # TensorBoard's; some writers name it only with a tag's first point


def records(file: BinaryIO, size: int) -> Iterator[bytes | None]:
    """Reads on from the file's position, and leaves that after the last whole record. None is a damaged record.

    A record that is not whole yet is left for later.
    """
    while (start := file.tell()) + 12 <= size:
        header = file.read(12)
        length, checksum = struct.unpack("<QI", header.ljust(12, b"\0"))
        if checksum != _checksum(header[:8]):
            raise Damaged
        if start + length + 16 > size:
            file.seek(start)
            return
        if length > MAX_RECORD:
            file.seek(length + 4, 1)
            continue
        data, checksum = file.read(length), int.from_bytes(file.read(4), "little")
        yield data if length > _CHECKED or checksum == _checksum(data) else None


def points(record: bytes) -> list[Point]:
    """Raises ValueError if it is not an event."""
    try:
        event = dict(_fields(record))
        step = _signed(event.get(2, b""))
        return [_point(dict(_fields(value)), step) for number, value in _fields(event.get(5, b"")) if number == 1]
    except (IndexError, struct.error) as error:
        raise ValueError(str(error)) from None


def _point(value: dict[int, bytes], step: int) -> Point:
    plugin = dict(_fields(dict(_fields(value.get(9, b""))).get(1, b""))).get(1, b"")
    found = struct.unpack("<f", value[2])[0] if 2 in value else _tensor(value[8]) if 8 in value else None
    return Point(value.get(1, b"").decode(errors="replace"), step, found, plugin.decode(errors="replace"))


def _tensor(data: bytes) -> float | str | None:
    tensor = dict(_fields(data))
    sizes = [_signed(dict(_fields(dim)).get(1, b"")) for number, dim in _fields(tensor.get(2, b"")) if number == 2]
    dtype = _signed(tensor.get(1, b""))
    if any(size != 1 for size in sizes):
        return None
    if dtype == _STRING:
        return tensor.get(8, b"").decode(errors="replace")
    if dtype not in _DTYPES:
        return None
    layout, field = _DTYPES[dtype]
    raw = tensor.get(4) or tensor.get(field, b"")  # With neither, it is 0.
    if not tensor.get(4) and layout not in ("<f", "<d"):
        raw = _signed(raw).to_bytes(8, "little", signed=True)
    if dtype == _BFLOAT16:
        layout, raw = "<f", b"\0\0" + raw[:2]
    return float(struct.unpack_from("<e" if dtype == _HALF else layout, raw or bytes(8))[0])


def _fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's number and bytes. A packed list of one value so reads the same as that value."""
    at = 0
    while at < len(data):
        key, start = _varint(data, at)
        kind = key & 7
        if kind == 0:
            at = _varint(data, start)[1]
        elif kind == 2:
            length, start = _varint(data, start)
            at = start + length
        else:
            at = start + (8 if kind == 1 else 4)
        if kind not in (0, 1, 2, 5) or at > len(data):
            raise ValueError("not a protocol buffer")
        yield key >> 3, data[start:at]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value & (2**64 - 1), at
    raise ValueError("not a protocol buffer")


def _signed(data: bytes) -> int:
    value = _varint(data, 0)[0] if data else 0
    return value - 2**64 if value >= 2**63 else value


def _checksum(data: bytes) -> int:
    """CRC-32C, masked as TensorFlow does."""
    table, crc = _table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 255] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.lru_cache(maxsize=None)
def _table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ (0x82F63B78 if crc & 1 else 0) for crc in table]
    return table
