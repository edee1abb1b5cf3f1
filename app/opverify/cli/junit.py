"""Verdicts as JUnit XML."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from opverify.cli.exits import inert

_TAGS = {"fail": "failure", "inconclusive": "failure", "error": "error", "unsupported": "skipped"}
"""An inconclusive result is a failure here, since a skip would go unnoticed."""


class Outcome(NamedTuple):
    group: str
    name: str
    verdict: str
    summary: str
    details: str = ""


def write(path: Path, outcomes: Sequence[Outcome]) -> None:
    tags = Counter(_TAGS.get(outcome.verdict) for outcome in outcomes)
    counts = {
        "tests": len(outcomes),
        "failures": tags["failure"],
        "errors": tags["error"],
        "skipped": tags["skipped"],
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {name: str(n) for name, n in counts.items()}, name="opverify"
    )
    for group, name, verdict, summary, details in (map(inert, outcome) for outcome in outcomes):
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name)
        if verdict in _TAGS:
            ElementTree.SubElement(case, _TAGS[verdict], type=verdict, message=summary).text = details
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
