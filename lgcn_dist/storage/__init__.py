"""Files on any fsspec file system: locations, commits, claims and local scratch space."""

from lgcn_dist.storage.location import Location
from lgcn_dist.storage.redaction import redact

__all__ = ["Location", "redact"]
