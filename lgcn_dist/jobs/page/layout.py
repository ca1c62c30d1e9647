"""The kinds of card, and the page. Users' text reaches it only through the template, which escapes it."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2


class Chart(NamedTuple):
    svg: str  # in base64
    legend: Sequence[tuple[object, str]] = ()  # names and their colours


class Table(NamedTuple):
    head: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_columns: Sequence[int] = (0,)  # the others are aligned as numbers


class Bars(NamedTuple):
    rows: Sequence[tuple[str, float, str]]  # a name, a length from 0 to 1, and a remark


class Matrix(NamedTuple):
    """Each cell is shaded by its share of its row."""

    names: Sequence[str]
    counts: Sequence[Sequence[int]]


class Notes(NamedTuple):
    texts: Sequence[str]


class Card(NamedTuple):
    title: str
    body: Chart | Table | Bars | Matrix | Notes
    note: str = ""
    wide: bool = False


class Tile(NamedTuple):
    value: object
    caption: str


class Page(NamedTuple):
    title: str
    subtitle: str
    notices: Sequence[str]
    tiles: Sequence[Tile]
    sections: Mapping[str, Sequence[Card]]
    settings: Mapping[str, str]


def shown(value: object) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        if abs(value) >= 1000:
            return f"{value:,.0f}"
        return f"{value:.2g}" if 0 < abs(value) < 0.001 else f"{value:.3f}"
    text = f"{value:,}" if type(value) is int else str(value)
    # A control character could hide or reorder the text around it.
    return text if text.isprintable() else repr(text)[1:-1]


def render(page: Page) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda body: type(body).__name__
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(page._asdict())
