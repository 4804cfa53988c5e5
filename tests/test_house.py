"""Rules about the source that no linter holds."""

import ast
from collections import Counter

from tests.support.project import ROOT


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for file in (ROOT / "src").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
