"""XXH3-128 checksums in hexadecimal."""

import xxhash

from lgcn_dist.storage.location import Location

_CHUNK_BYTES = 1 << 22


def checksum(content: bytes | str) -> str:
    return xxhash.xxh3_128_hexdigest(content.encode() if isinstance(content, str) else content)


def file_checksum(location: Location) -> str:
    digest = xxhash.xxh3_128()
    with location.open() as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
