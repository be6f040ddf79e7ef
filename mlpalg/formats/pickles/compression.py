"""Recognizing a pickle, and undoing the compressions that joblib applies to one."""

import re
import zlib
from typing import Any, BinaryIO

from mlpalg.errors import FormatError, import_extra
from mlpalg.expansion import compute_expansion_limit

# Protocols 2 to 5 start with their number. Protocols 0 and 1 start with a global, a dict or a list, which is memoized.
_PICKLE_SIGNATURE = re.compile(rb"\x80[\x02-\x05]|\(*([ci][\w.]+\n[\w.]+\n|\([dl]|[}\]])(p[01]\n|q[\0\1]|\()")
_COMPRESSION_SIGNATURE = re.compile(
    rb"(?P<zlib>\x78[\x01\x5e\x9c\xda]|\x1f\x8b)|(?P<bz2>BZh[1-9])|(?P<lzma>\xfd7zXZ|\x5d\0\0)|(?P<lz4>\x04\x22\x4d\x18)"
    rb"|(?P<zfile>ZF0x[0-9a-f]+L? +)"  # joblib before 0.10: the length in hexadecimal, then zlib
)
_MAX_BZ2_BLOCK_SIZE = 1 << 20  # bz2 yields no output before the end of a block
_SIGNATURE_SIZE = 512
_MAX_LZMA_MEMORY = 1 << 27  # twice the dictionary of the highest preset
_AUTODETECT_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


def is_pickle(stream: BinaryIO) -> bool:
    """Test whether a stream starts with a pickle, compressed or not."""
    header = stream.read(_SIGNATURE_SIZE)
    signature = _COMPRESSION_SIGNATURE.match(header)
    if signature is None:
        return bool(_PICKLE_SIGNATURE.match(header))
    if signature.lastgroup in ("zfile", "lz4"):  # tables do not come in these
        return True
    try:
        prefix, _ = _decompress_prefix(header + stream.read(_MAX_BZ2_BLOCK_SIZE), signature, _SIGNATURE_SIZE)
    except FormatError:
        return False
    return bool(_PICKLE_SIGNATURE.match(prefix))


def decompress_bytes(data: bytes) -> bytes:
    """Return `data` decompressed, or unchanged if it has no compression signature."""
    signature = _COMPRESSION_SIGNATURE.match(data)
    if signature is None:
        return data
    max_size = compute_expansion_limit(len(data))
    contents, is_complete = _decompress_prefix(data, signature, max_size)
    if len(contents) == max_size:
        raise FormatError(f"it decompresses to {max_size:,} bytes or more, which is the limit for a file of its size")
    if not is_complete:
        raise FormatError("its compressed data is truncated")
    return contents


def _decompress_prefix(data: bytes, signature: re.Match[bytes], max_size: int) -> tuple[bytes, bool]:
    """Return at most `max_size` bytes of output, and whether the compressed stream ended."""
    decompressor, error_type = _create_decompressor(signature.lastgroup)
    offset = signature.end() if signature.lastgroup == "zfile" else 0
    try:
        return decompressor.decompress(data[offset:], max_size), decompressor.eof
    except error_type as error:
        raise FormatError(f"its compressed data is damaged ({error})") from error


def _create_decompressor(method: str | None) -> tuple[Any, type[Exception]]:
    """Return an incremental decompressor, and the exception that it raises on invalid data."""
    match method:
        case "bz2":
            import bz2

            return bz2.BZ2Decompressor(), OSError
        case "lzma":
            import lzma

            return lzma.LZMADecompressor(memlimit=_MAX_LZMA_MEMORY), lzma.LZMAError
        case "lz4":
            return import_extra("lz4.frame", "reading an LZ4-compressed pickle").LZ4FrameDecompressor(), RuntimeError
        case _:
            return zlib.decompressobj(_AUTODETECT_ZLIB_OR_GZIP), zlib.error
