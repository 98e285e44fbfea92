"""Results as JUnit XML, which CI servers show as tests."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from convfuzz.words import printable

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


class JunitTest(NamedTuple):
    suite: str
    """An environment's label; empty if the test ran nowhere."""
    group: str
    name: str
    tag: str
    """failure, error or skipped; empty for a pass."""
    message: str
    type: str = ""
    text: str = ""


def junit(tests: Sequence[JunitTest]) -> bytes:
    root = ElementTree.Element("testsuites", name="convfuzz replay")
    for name in dict.fromkeys(test.suite for test in tests):
        suite = ElementTree.SubElement(root, "testsuite", name=printable(name or "not run"))
        suite.extend(_element(test) for test in tests if test.suite == name)
        _add_totals(suite)
    _add_totals(root)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _element(test: JunitTest) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=printable(test.group), name=test.name)
    if test.tag:
        attributes = {"message": printable(test.message)} | ({"type": str(test.type)} if test.type else {})
        ElementTree.SubElement(element, test.tag, attributes).text = printable(test.text)
    return element


def _add_totals(element: ElementTree.Element) -> None:
    tags = Counter(each.tag for each in element.iter())
    element.attrib.update({name: str(tags[tag]) for name, tag in _TOTALS.items()})
