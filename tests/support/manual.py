"""The examples in the README and the manual."""

import re

from tests.support.project import ROOT

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


def examples_of(page):
    """Each one's language and code."""
    return re.findall(r"^```(python|sh|yaml)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
