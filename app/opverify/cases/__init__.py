"""A validated case, and the three encodings that it travels in. Nothing here knows of HTTP or SQL."""

from opverify.cases.case import REFERENCE, Case, build
from opverify.cases.encodings import decode, from_case_file, from_json, to_case_file
from opverify.cases.multipart import from_multipart
from opverify.cases.request import CaseRequest

__all__ = [
    "REFERENCE",
    "Case",
    "CaseRequest",
    "build",
    "decode",
    "from_case_file",
    "from_json",
    "from_multipart",
    "to_case_file",
]
