"""A surveyed text file, read as typed columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from lgcn_dist.errors import InputError
from lgcn_dist.progress import log
from lgcn_dist.storage import Location
from lgcn_dist.tables.problems import changed_meanwhile
from lgcn_dist.tables.text.cells import read_cells
from lgcn_dist.tables.text.forms import FORMS, common_form
from lgcn_dist.tables.text.survey import ColumnSurvey, Survey


@dataclass(frozen=True)
class TextFile:
    location: Location
    content: str  # its checksum
    survey: Survey
    forms: dict[str, str] = field(default_factory=dict)  # settled for the whole table

    @property
    def types(self) -> dict[str, pa.DataType]:
        return {name: FORMS[form].type for name, form in self.forms.items()}

    def batches(self, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        layout, rows = self.survey.layout, 0
        assert layout is not None
        names = names or layout.names[:1]  # a batch needs a column to have a length
        for cells in read_cells(self.location, layout, names, batch_rows):
            try:
                batch = pa.record_batch({name: FORMS[self.forms[name]].parse(cells[name]) for name in names})
            except pa.ArrowInvalid:
                raise changed_meanwhile(self.location) from None
            rows += len(batch)
            yield batch
        if rows != self.survey.rows:
            raise changed_meanwhile(self.location)


def settle_forms(files: Sequence[TextFile]) -> None:
    """Gives each column one form in all the files of a table."""
    columns: dict[str, list[ColumnSurvey]] = {}
    for file in files:
        for name, column in file.survey.columns.items():
            columns.setdefault(name, []).append(column)
    forms = {
        name: common_form({form for part in parts for form in part.forms}, any(p.least < 0 for p in parts))
        for name, parts in columns.items()
    }
    for file in files:
        file.forms.update({name: forms[name] for name in file.survey.columns})


def _stray_among_numbers(parts: Sequence[tuple[TextFile, str]]) -> str | None:
    """For a column that is mostly numbers, a sentence on what keeps it from being read as numbers."""
    columns = [file.survey.columns[name] for file, name in parts]
    if 2 * sum(column.number_like for column in columns) <= sum(column.values for column in columns):
        return None
    (file, name), column = max(zip(parts, columns, strict=True), key=lambda pair: bool(pair[1].stray))
    return f"{file.location}: column '{name}' looks like numbers, but has {column.stray or 'mixed forms'}."


def odd_ids(parts: Sequence[tuple[TextFile, str]]) -> str | None:
    """A sentence on ids that look like damaged integers, such as a spreadsheet's 1.2E+11."""
    for file, name in parts:
        if file.forms[name] in ("number", "decimal comma"):
            return f"{file.location}: column '{name}' has numbers that are not plain integers."
    return _stray_among_numbers([(file, name) for file, name in parts if file.forms[name] == "text"])


def check_reading(parts: Sequence[tuple[TextFile, str]], may_be_names: bool, fix: str) -> None:
    """Refuses a column that might be misread. Numbers taken for text would silently become categories."""
    for file, name in parts:
        if file.forms[name] == "number" and "decimal comma" in file.forms.values():
            raise InputError(
                f"{file.location}: column '{name}' has points, but others have decimal commas, so 1.234 "
                "could be either. Use one decimal mark, and none for thousands."
            )
    words = [(file, name) for file, name in parts if file.forms[name] == "text"]
    if not may_be_names and (stray := _stray_among_numbers(words)):
        raise InputError(
            f"{stray} Write numbers as 1234.5 and vectors as [1.5, 2], and leave unknown values empty.{fix}"
        )
    for file, name in words:
        if mark := file.survey.columns[name].missing_mark:
            log.info("%s: '%s' in column '%s' is read as null", file.location, mark, name)
            return
