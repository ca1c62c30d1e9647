"""Keeps the secrets in URLs out of messages and stored settings."""

import re
from typing import Any

# A password may hold a slash, which a port and a path with an @ in it are told from by the port's digits.
_URL_PASSWORD = re.compile(
    r"(?<=://)[^/\s]*:(?!\d+/)[^\s@]*@(?:[^/\s]*@)?|(?:(?<=http://)|(?<=https://))[^/\s]*@"
)
_URL_QUERY = re.compile(r"(://[^\s?]*)\?\S*=[^\s'\"]*|(https?://[^?'\"\n]*)\?[^\s'\"]+")


def redact(text: str) -> str:
    """Removes passwords and signed queries from the URLs in `text`."""
    return _URL_QUERY.sub(r"\1\2", _URL_PASSWORD.sub("", text))


def without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_secrets, value))
    return redact(value) if isinstance(value, str) else value
