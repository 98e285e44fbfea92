"""Findings as today's rules join them."""

from dataclasses import replace

from convfuzz.sameness.grouping import Grouping
from convfuzz.sameness.matching import Known
from convfuzz.sameness.signing import Signer


def grouped(findings):
    signer = Signer()
    bare = (replace(each, signature=None, keys=(), links=()) for each in findings)
    return Grouping(signer.sign(Known(each)) for each in bare).faults()
