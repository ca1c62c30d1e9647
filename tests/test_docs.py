import re
from pathlib import Path

import pytest

from lgcn_dist.config.loading import KEYS

DOCS = Path(__file__).parents[1] / "docs"


def test_every_setting_is_documented():
    page = (DOCS / "settings.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    ("page", "made"), [("training.md", "result"), ("inspecting.md", "page"), ("models.md", "logits")]
)
def test_python_examples_run(page, made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert len(names[made])
