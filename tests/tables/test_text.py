"""CSV, TSV and edge lists give the values of their Parquet twins, or a message that names the cause."""

import csv
import gzip
import io
from datetime import datetime

import fsspec
import pyarrow as pa
import pytest

import lgcn_dist
from lgcn_dist import InputError
from lgcn_dist.tables.table import Table, agree_on_ids
from lgcn_dist.tables.text import cells, layout, survey
from tests.graphs import neighbors_by_id, with_column
from tests.tables.helpers import EDGES, NODES, X, renamed_ids, table_at, values, write


@pytest.fixture
def small_steps(monkeypatch):
    """So that the end of a short file is beyond the sample, the first chunk and the first batch."""
    monkeypatch.setattr(layout, "_SAMPLE_CHARACTERS", 20)
    monkeypatch.setattr(cells, "_CHUNK_CHARACTERS", 7)
    monkeypatch.setattr(survey, "_BATCH_ROWS", 4)


def as_text(table, separator=","):
    text = io.StringIO()
    rows = zip(*table.to_pydict().values(), strict=True)
    csv.writer(text, delimiter=separator).writerows([table.column_names, *rows])
    return text.getvalue()


def refusal(url):
    with pytest.raises(InputError) as error:
        values(table_at(url))
    assert url in str(error.value)
    return str(error.value)


def column_file(save, column):
    return save("id;x\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(column)))


def test_the_prepared_arrays_are_those_of_parquet(jobs, clean, save):
    nodes = save(f"\ufeffCustomers, March\r\n\r\n{as_text(NODES, ';')};;;\r\n", "nodes.csv")
    pairs = as_text(EDGES, "\t").split("\n", 1)[1]
    edges = save(gzip.compress(f"# Nodes: 300\n# FromNodeId\tToNodeId\n{pairs}".encode()), "snap[1].txt.gz")
    assert jobs.shards({"data.nodes": nodes, "data.edges": edges}) == clean


def test_many_feature_columns_match_parquet(jobs, save):
    columns = {f"x{place}": X[:, place] for place in range(8)}
    columns |= {"joined": [1.7e9 + row for row in range(300)], "zip": ["02134", "10001", "SW1"] * 100}
    nodes = NODES
    for name, column in columns.items():
        nodes = with_column(nodes, name, column)
    settings = {"data.columns.features": list(columns), "data.columns.categorical": ["zip"]}
    file = save(as_text(nodes, "\t"), "nodes.tsv")
    assert jobs.shards(settings, {"data.nodes": file}) == jobs.shards(settings, nodes=nodes)


def test_a_padded_id_is_another_node_than_the_integer_in_parquet(jobs, save):
    nodes, _ = renamed_ids(pa.array([*map(str, range(299)), "007"]))
    edges = pa.table({"src": [7], "dst": [8]})
    neighbors = neighbors_by_id(jobs.graph({"data.nodes": save(as_text(nodes))}, edges=edges))
    assert (neighbors["7"], neighbors["007"]) == (["8"], [])


@pytest.mark.parametrize(
    ("ids", "ends", "expected"),
    [
        (["7", "-8"], ["7", "-8"], ([7, -8], [7, -8])),
        (["7", "8"], ["7", "007"], (["7", "8"], ["7", "007"])),
        (["1.10", "1.1"], ["1.1", "1.1"], (["1.10", "1.1"], ["1.1", "1.1"])),
        (["7", "8"], ["7.0", "8.0"], ([7, 8], [7, 8])),
        (["7", "7.0"], ["7", "7"], (["7", "7.0"], ["7", "7"])),
        (["NA", "US"], ["NA", "NA"], (["NA", "US"], ["NA", "NA"])),
        (["7", "8"], ["7", "NULL"], ([7, 8], [7, None])),
        (["7", str(2**64 - 1)], ["7", "7"], ([7, 2**64 - 1], [7, 7])),
        (["7", str(2**64 + 1)], ["7", "7"], (["7", str(2**64 + 1)], ["7", "7"])),
        (pa.array(["7", "8"]), ["7", "8"], (["7", "8"], ["7", "8"])),
        (pa.array([7, 8]), ["7", "8"], ([7, 8], [7, 8])),
    ],
)
def test_tables_agree_on_ids(save, tmp_path, ids, ends, expected):
    nodes = pa.table({"id": ids})
    file = save(as_text(nodes)) if isinstance(ids, list) else write(nodes, tmp_path / "nodes.parquet")
    nodes = table_at(file, "data.nodes")
    edges = table_at(save(as_text(pa.table({"src": ends, "dst": ends})), "edges.csv"))
    agree_on_ids((nodes, "id"), (edges, "src"), (edges, "dst"))
    assert (values(nodes)["id"], values(edges)["src"]) == expected


@pytest.mark.parametrize(
    "content",
    [
        "src,dst\r1,2\r3,1\r",
        "src|dst\n1|2\r\n \n3|1",
        "src, dst\n1, 2\n3 ,1\n",
        '"src" "dst"\n"1" "2"\n"3" "1"\n',
        "Follows,\n,\nsrc,dst\n1,2\n,\n3,1\n",
        "sep=;\nsrc;dst;\n1;2;\n3;1;\n",
        "# made by hand\nsrc\tdst\n1\t2\n3\t1\n",
        "1,2\n# more\n3,1\n",
        "% sym\n  1   2 \n# more\n3\t1\n",
        "# dst src\n2 1\n1 3\n",
    ],
)
def test_layouts(save, content):
    assert values(table_at(save(content))) == {"src": [1, 3], "dst": [2, 1]}


def test_an_edge_list_of_names_keeps_its_first_row_and_its_hash_signs(save):
    found = values(table_at(save("# pairs\nDoe, J.\tC#\t0.5\nC#\tRoe, K.\t2\n", "pairs.edges")))
    assert found == {"src": ["Doe, J.", "C#"], "dst": ["C#", "Roe, K."], "column3": [0.5, 2]}


@pytest.mark.parametrize("quote", ['""', '\\"'])
def test_quoted_values(save, quote):
    table = table_at(save(f'id,x\n1,"a, {quote}b{quote} c"\n#2,"two\nlines"\n'))
    agree_on_ids((table, "id"))
    assert values(table) == {"id": ["1", "#2"], "x": ['a, "b" c', "two\nlines"]}


@pytest.mark.parametrize("mark", ["NA", "null", "N/A", "\\N"])
@pytest.mark.parametrize("separator", [",", "\t", " ", "|", ", "])
def test_a_mark_of_null_in_quotes_is_a_word(save, mark, separator):
    rows = [("a", "n", "z"), (f'"{mark}"', f'"{mark}"', f'"{mark}"'), (mark, "1", mark), ("EU", "2", "EU")]
    found = values(table_at(save("\n".join(map(separator.join, rows)), "quoted.txt"), "data.nodes"))
    assert found == {"a": [mark, None, "EU"], "n": [None, 1, 2], "z": [mark, None, "EU"]}


def test_a_mark_of_null_within_a_value_is_left_alone(save):
    table = table_at(save('id\tx\ttags\n"NA"\t"a\t""NA""\tb"\t["EU", "NA"]\nNA2\tsay "NA"\t["NA", "AS"]\n'))
    agree_on_ids((table, "id"))
    tags = [["EU", "NA"], ["NA", "AS"]]
    assert values(table) == {"id": ["NA", "NA2"], "x": ['a\t"NA"\tb', 'say "NA"'], "tags": tags}


@pytest.mark.parametrize("name", ["papers.cites", "u.data", "out.moreno", "edges", "links.dat.gz"])
def test_what_is_not_parquet_is_text(save, tmp_path, name):
    content = gzip.compress(b"1\t2\n3\t1\n") if name.endswith(".gz") else b"1\t2\n3\t1\n"
    assert values(table_at(text := save(content, f"text/{name}"))) == {"src": [1, 3], "dst": [2, 1]}
    parquet = write(pa.table({"src": [4], "dst": [5]}), tmp_path / "whole" / name)
    assert values(Table([text, parquet], "data.edges", False)) == {"src": [1, 3, 4], "dst": [2, 1, 5]}


def test_a_stray_among_usual_parts_is_not_taken_for_one(save, tmp_path):
    save("1,2\n", "parts/edges.csv")
    stray = save("1,3\n", "parts/edges.csv.bak")
    with pytest.raises(InputError, match=f"{stray} is not .* name the parts with a glob"):
        table_at(str(tmp_path / "parts"))


def test_many_small_files_keep_their_own_rows(save, tmp_path):
    for part in range(30):
        save(f"src,dst\n{part},{part + 100}\n", f"parts/{part:02d}.csv")
    assert values(table_at(str(tmp_path / "parts"))) == {"src": [*range(30)], "dst": [*range(100, 130)]}


def test_a_sample_that_ends_inside_quotes(save, small_steps):
    note = "a,b,c\n" * 9 + "d"
    assert values(table_at(column_file(save, ["x", f'"{note}"'])))["x"] == ["x", note]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["1"] * 8 + ["2.5e-1"], [1] * 8 + [0.25]),
        (["", "NA", "\\N", "None", "null", "3"], [None] * 5 + [3]),
        (["1,250"] * 4 + ["3", "-0,5"], [1.25] * 4 + [3, -0.5]),
        (["TRUE", "false", ""], [True, False, None]),
        (["low", "None", "NULL", "1"], ["low", "None", None, "1"]),
        (["[]"] * 4 + ["[1, 2]"] * 4 + ["", "[1e-1,2]"], [[]] * 4 + [[1, 2]] * 4 + [None, [0.1, 2]]),
        (['"[ 1.  -2.5\n 3. ]"'], [[1, -2.5, 3]]),
        (["['a', 'b c']", "[]"], [["a", "b c"], []]),
        (["2024-03-01", "2024-03-01 10:30:00"], [datetime(2024, 3, 1), datetime(2024, 3, 1, 10, 30)]),
    ],
)
def test_types_follow_the_whole_file(save, small_steps, column, expected):
    assert values(table_at(column_file(save, column)))["x"] == expected


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (["1.5"] * 8 + ["12 kg"], "'12 kg' in row 8"),
        (["1,200", "15"], "'1,200' in row 0"),
        (["1.5"] * 4 + ["1,5"], "'1,5' in row 4"),
        (["$5", "$6"], "'$5' in row 0"),
        (["10001", "02134"], "data.columns.categorical"),
        (["[1. 2. ... 9.]"], "'[1. 2. ... 9.]' in row 0"),
    ],
)
def test_numbers_never_become_categories(save, small_steps, column, cause):
    assert cause in refusal(column_file(save, column))


ROWS = "src,dst\n" + "1,2\n" * 9


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"# note\n{ROWS}\n3\n4,5\n", "line 13 ('3') has fewer values than the table's 2 columns"),
        (f"{ROWS}3,4,5\n", "line 11 ('3,4,5') has more values"),
        ("1\n1,2\n3,4\n", "line 1 ('1') has fewer"),
        (f'{ROWS}3,"4\n5,6\n', "has a quote that does not close"),
        (ROWS + ROWS, "row 9 repeats the header"),
        (f"{ROWS}Total,18\n", "a spreadsheet's totals"),
        ("1,2\n#N/A\n3,4\n", "line 2 ('#N/A') has fewer"),
        ("1 #a\n#a 2\n", "cannot be told from comments"),
        ("src,src\n1,2\n", "two columns named 'src'"),
        ("x;y\n1,5;1.234\n", "others have decimal commas"),
        (ROWS.encode("utf-16"), "not UTF-8"),
        (ROWS.encode("utf-16-le"), "not UTF-8"),
        (f"{ROWS}é,2\n".encode("latin-1"), "not UTF-8"),
    ],
    ids=range(13),
)
def test_refusals_name_the_cause(save, small_steps, content, cause):
    assert cause in refusal(save(content))


def test_a_fault_far_into_a_file_is_refused(save):
    rows = "".join(f"{row},{row}\n" for row in range(100_000))
    assert "line 100,001 ('3')" in refusal(save(f"{rows}3\n"))
    assert "is not a whole gzip file" in refusal(save(gzip.compress(rows.encode(), 1)[:-9], "cut.csv.gz"))


def test_workbooks_and_json_are_refused(save):
    assert "is JSON" in refusal(save('[{"src": 1, "dst": 2}]', "edges.json"))
    assert "CSV" in refusal(save(b"PK\x03\x04\x14\x00\x06\x00", "edges.xlsx"))


def test_the_parts_of_a_remote_folder_share_their_types(tmp_path):
    folder, memory = f"memory://{tmp_path}", fsspec.filesystem("memory")
    memory.pipe(f"{folder}/day=1/a.csv", b"id,x\n1,2\n")
    memory.pipe(f"{folder}/day=2/b.csv.gz", gzip.compress(b"x;id\n0.5;b\n"))
    memory.pipe(f"{folder}/day=2/empty.csv", b"")
    table = table_at(folder, "data.nodes")
    agree_on_ids((table, "id"))
    assert values(table) == {"day": [1, 2], "id": ["1", "b"], "x": [2, 0.5]}
    assert table.ranges(["x"]) == {"x": (0.5, 2)}


def test_a_prepared_graph_is_found_without_parsing_and_follows_the_content(
    small_data, save, tmp_path, monkeypatch
):
    def prepare(text, name):
        return lgcn_dist.prepare(small_data, {"data.edges": save(text, name)}, output=tmp_path / "run")

    first = prepare(ROWS, "edges.csv")
    assert prepare(ROWS.replace("2", "3"), "edges.csv")["graph"] != first["graph"]
    monkeypatch.delattr(survey, "read_cells")
    assert prepare(ROWS, "copy.csv") == first | {"reused": True}


def test_a_file_that_changes_after_its_survey_is_refused(save):
    table = table_at(save(ROWS))
    save(f"{ROWS}3,4\n")
    with pytest.raises(InputError, match="changed while it was being read"):
        values(table)
