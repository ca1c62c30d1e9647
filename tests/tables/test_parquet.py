"""The habits of Spark, pandas and Polars."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lgcn_dist.interop.frames import as_table
from lgcn_dist.tables.splits import read_times
from tests.tables.helpers import table_at, values, write

FAR = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2262, 4, 12, 0, 0, 0, 5)]


@pytest.mark.parametrize("store_schema", [False, True])
def test_far_dates_of_spark(tmp_path, store_schema):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    assert values(table_at(write(pa.table({"t": FAR}), tmp_path / "t.parquet", **options))) == {"t": FAR}


@pytest.mark.parametrize("form", [lambda t: t, lambda t: t.isoformat(), lambda t: f"{t.isoformat()}Z"])
def test_far_times_of_edges(form):
    expected = [moment.replace(tzinfo=UTC).timestamp() for moment in FAR]
    np.testing.assert_allclose(read_times(pa.array(map(form, FAR)), "t"), expected, rtol=1e-15)


def test_times_may_have_nanoseconds():
    assert read_times(pa.array(["1970-01-01 00:00:01.500000999"]), "t") == [1.5]


@pytest.mark.parametrize("numbers", [[2000, 2004], [-60000, -59968], [0.5, np.nan, 3]])
def test_the_range_of_half_floats(tmp_path, numbers):
    table = table_at(write(pa.table({"x": np.array(numbers, "float16")}), tmp_path / "x.parquet"))
    assert table.ranges(["x"]) == {"x": (np.nanmin(numbers), np.nanmax(numbers))}
    np.testing.assert_array_equal(values(table)["x"], numbers)


@pytest.mark.parametrize("ids", [range(25), range(100, 150, 2), range(24, -1, -1), [*range(24), 99]], ids=str)
def test_ids_in_the_index_of_a_pandas_frame(tmp_path, ids):
    frame = pd.DataFrame({"id": ids, "x": range(25)}).set_index("id")
    frame[:13].to_parquet(tmp_path / "0.parquet", row_group_size=4)
    frame[13:].to_parquet(tmp_path / "1.parquet", row_group_size=4)
    expected = {"id": list(ids), "x": list(range(25))}
    assert values(table := table_at(str(tmp_path))) == expected
    assert table.head(["id"], 2).columns["id"].to_pylist() == expected["id"][:2]
    assert as_table(pa.Table.from_pandas(frame), "data.nodes").to_pydict() == expected


def test_the_index_of_rows_that_were_filtered_since_is_not_trusted(tmp_path):
    table = pa.Table.from_pandas(pd.DataFrame({"x": [7, 8, 9]}).rename_axis("id")).slice(1)
    assert values(table_at(write(table, tmp_path / "x.parquet"))) == {"x": [8, 9]}


@pytest.mark.parametrize(("index", "ordered"), [(pa.uint32(), False), (pa.uint8(), True)])
def test_the_categoricals_and_enums_of_polars(tmp_path, index, ordered):
    words = pa.array(["spam", "a word of over twelve bytes"], pa.string_view())
    kinds = pa.DictionaryArray.from_arrays(pa.array([1, None, 0], index), words, ordered=ordered)
    source = pa.table({"kind": kinds, "tags": pa.LargeListArray.from_arrays([0, 1, 1, 3], kinds)})
    table = table_at(write(as_table(source, "data.nodes").combine_chunks(), tmp_path / "x.parquet"))
    assert values(table) == source.to_pydict()
    assert table.files[0].types == {"kind": pa.string(), "tags": pa.large_list(pa.string())}
