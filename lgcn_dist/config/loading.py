"""Settings from defaults, YAML files, dotted overrides and mappings."""

import difflib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, get_args

import yaml
from pydantic import ValidationError

from lgcn_dist.config.schema import Config
from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location, redact

Source = str | os.PathLike[str] | Mapping[str, Any]
"""The path of a YAML file, a `key=value` override, or a mapping with nested or dotted keys."""


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert, so that a column named `no` or `007` survives."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        # PyYAML would silently drop the first of two `train:` groups.
        keys = [key for key, _ in node.value]
        for place, key in enumerate(keys):
            if any(key.value == earlier.value for earlier in keys[:place]):
                problem = f"'{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


KEYS = list(flatten(Config().model_dump()))
# Beginnings of the keys that say where a job runs, and not what it learns. Tables count by their content.
PLACES = (
    "output",
    "track",
    "cluster.",
    "train.checkpoint_every",
    "data.edges",
    "data.nodes",
    "data.graphs",
    "data.store",
    "data.allow_incomplete",
    "data.allow_shift",
)


def as_yaml(settings: Mapping[str, Any]) -> bytes:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode()


def _parse_yaml(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        # PyYAML's own text quotes a piece of the line, in which a secret cannot be recognised.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise InputError(redact(f"{origin} is not valid YAML: {problem}{where}.")) from None


def _read_source(source: Source) -> tuple[Mapping[str, Any], Location | None]:
    """The settings, and the file that holds them."""
    if isinstance(source, Mapping):
        return source, None
    if isinstance(source, str):
        key, equals, value = source.partition("=")
        if equals and "/" not in key:
            is_yaml = value == "null" or (value.startswith("[") and value.endswith("]"))
            return {key: _parse_yaml(value, source) if is_yaml else value}, None
    file = Location.of(source)
    try:
        settings = _parse_yaml(file.read_bytes(), file) or {}
    except OSError:
        raise InputError(f"Cannot read the config file {file}. An override is written key=value.") from None
    if not isinstance(settings, dict):
        raise InputError(f"{file} must hold settings as `key: value` lines.")
    return settings, file


def _check_key(key: str, file: Location | None) -> None:
    if key in KEYS:
        return
    subject = f"'{key}' in {file}" if file else f"'{key}'"
    if inside := _keys_in(key):
        raise InputError(f"{subject} is a group of settings: {', '.join(inside)}.")
    key = key.lower()
    same_ending = [known for known in KEYS if known.split(".")[-1] == key.split(".")[-1]]
    nearest = difflib.get_close_matches(key, same_ending or KEYS, n=1, cutoff=0 if same_ending else 0.5)
    raise InputError(f"Unknown setting {subject}." + (f" Did you mean '{nearest[0]}'?" if nearest else ""))


def overrides_of(sources: Iterable[Source]) -> dict[str, Any]:
    """Dotted keys and their values; later sources win."""
    overrides: dict[str, Any] = {}
    for source in sources:
        settings, file = _read_source(source)
        for key, value in flatten(settings).items():
            # A YAML group whose lines are all commented out reads as null.
            if value is not None or not _keys_in(key):
                _check_key(key, file)
                overrides[key] = value
    return overrides


def output_of(sources: Iterable[Source]) -> str | None:
    """From those sources that can be read, whatever else is wrong with them."""
    output = None
    for source in sources:
        with suppress(InputError):
            output = _read_source(source)[0].get("output", output)
    return os.fspath(output) if isinstance(output, str | os.PathLike) else None


def _keys_in(group: str) -> list[str]:
    return [key for key in KEYS if key.startswith(f"{group}.")]


def _takes_null(key: str) -> bool:
    kind: Any = Config
    for name in key.split("."):
        kind = kind.model_fields[name].annotation
    return type(None) in get_args(kind)


def reason_of(problem: Mapping[str, Any]) -> str:
    """One of pydantic's errors, as words to follow the setting's name."""
    if problem["type"].endswith("too_short"):
        return "should not be empty"
    return problem["msg"].removeprefix("Value error, ").removeprefix("Input ").partition(", unable")[0]


def _explain(error: ValidationError, overrides: Mapping[str, Any]) -> str:
    reasons: dict[str, list[str]] = {}
    for problem in error.errors():
        if problem["type"] == "default_factory_not_called":  # only follows from another problem
            continue
        path = ".".join(map(str, problem["loc"]))
        key = next((known for known in KEYS if f"{path}.".startswith(f"{known}.")), None)
        reasons.setdefault(key or path or "Settings", []).append(reason_of(problem))
    lines = []
    for subject, (first, *others) in reasons.items():
        choices = [first, *(other.removeprefix("should be ") for other in others)]
        if subject in overrides:
            choices += ["null"] * (first.startswith("should be") and _takes_null(subject))
            subject += "=null" if overrides[subject] is None else f"={overrides[subject]}"
        lines.append(f"{subject}: {', or '.join(choices)}.")
    return "\n".join(lines)


def load_config(*sources: Source) -> Config:
    overrides = overrides_of(sources)
    nested: dict[str, Any] = {}
    for key, value in overrides.items():
        *groups, name = key.split(".")
        section = nested
        for group in groups:
            section = section.setdefault(group, {})
        section[name] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        raise InputError(redact(_explain(error, overrides))) from None
