"""Stored JSON that carries its own checksum and the number of its format.

A sealed file begins `{"checksum": "HEX",`, and the checksum is that of the file without this field.
Files of format 1 have no checksum, so only damage that breaks their form can be seen.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter

from lgcn_dist.errors import InputError
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.storage.location import Location, as_json

SEAL_START = b'{"checksum": "'
_SEAL = re.compile(re.escape(SEAL_START) + rb'([0-9a-f]{32})",')
_UNSEALED_FORMAT = 1


class Damaged(InputError):
    """A stored file is not as it was written. The message names the file."""


def sealed(value: BaseModel | Mapping[str, Any], format_version: int) -> bytes:
    """Returns the value as a JSON object with `checksum` and `format` fields."""
    fields = value.model_dump(mode="json") if isinstance(value, BaseModel) else dict(value)
    fields.pop("format", None)
    body = as_json({"format": format_version} | fields)
    return SEAL_START + checksum(body).encode() + b'",' + body.removeprefix(b"{")


def read_sealed[Value](
    file: Location, kind: type[Value], newest_format: int, way_on: str = "Restore it from a copy."
) -> Value | None:
    """Returns the file's content as a `kind`, or None if there is no such file.

    Raises Damaged, with `way_on` as the advice, if the content is not as it was written.
    """
    try:
        content = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        return TypeAdapter(kind).validate_python(_unsealed(file, content, newest_format))
    except ValueError as error:
        raise Damaged(f"{file} is damaged, or is not a file of lgcn_dist. {way_on}") from error


def _unsealed(file: Location, content: bytes, newest_format: int) -> dict[str, Any]:
    if seal := _SEAL.match(content):
        content = b"{" + content[seal.end() :]
        if checksum(content) != seal[1].decode():
            raise ValueError("its checksum does not match")
    fields = json.loads(content)
    number = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(number, int) and number > newest_format:
        raise InputError(
            f"{file} has format {number}, and this release reads formats up to {newest_format}. "
            "Upgrade lgcn_dist."
        )
    if not seal and (number != _UNSEALED_FORMAT or "checksum" in fields):
        raise ValueError("it has no checksum")
    return fields
