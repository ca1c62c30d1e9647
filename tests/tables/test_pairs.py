import pytest

from lgcn_dist import InputError
from lgcn_dist.config import DataConfig
from lgcn_dist.tables.pairs import Pairs


@pytest.mark.parametrize("id_type", ["int64", "string"])
def test_a_missing_column_is_named(tmp_path, id_type):
    (tmp_path / "pairs.csv").write_text("src,target\n1,2\n")
    with pytest.raises(InputError, match=r"no column 'dst'\. It has: src, target"):
        Pairs([str(tmp_path / "pairs.csv")], DataConfig(store=str(tmp_path)), id_type)
