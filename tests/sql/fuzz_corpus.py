"""Writes the seed corpus of the `sql` fuzz target: documented examples, tutorial statements and random queries."""

import hashlib
import re
from random import Random

from .catchment import ROOT
from .queries import generate_queries
from .test_random_queries import format_topology
from .test_tutorial_statements import CASES, is_bare_select

CORPUS_DIRECTORY = ROOT / "fuzz/corpus/sql"


def generate_inputs():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        yield from re.findall(r"```sql\n(.*?)```", page.read_text(), re.DOTALL)
    for expression in re.findall(r"^\| `(.+?)` \|", (ROOT / "docs/sql-expressions.md").read_text(), re.MULTILINE):
        yield expression.replace("\\|", "|")
    for case in CASES.values():
        yield case["ddl"] + ("INSERT INTO results " if is_bare_select(case) else "") + case["statement"]
    for query in generate_queries(Random(1), 100):
        yield format_topology([query])


if __name__ == "__main__":
    CORPUS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for text in generate_inputs():
        (CORPUS_DIRECTORY / hashlib.sha1(text.encode()).hexdigest()).write_text(text)
