import re
from pathlib import Path

import pytest

import harvest

LAYERS = ["policies", "logs", "replay", "estimators", "learners", "deploy", "testbed", "report", "suites", "cli"]  # fmt: skip


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_up(layer):
    later = "|".join(LAYERS[LAYERS.index(layer) + 1 :]) or "nothing"
    files = list((Path(harvest.__file__).parent / layer).rglob("*.py"))
    assert files
    assert [
        f.name for f in files if re.search(rf"(from|import) harvest\.({later})\b", f.read_text())
    ] == []
