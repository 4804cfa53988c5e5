"""Patterns for the string formats that llguidance lacks, or follows too loosely.

Each matches only valid strings of its format, though not always the rarest of them.
"""

_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_BY_FOUR = r"(?:0[48]|[2468][048]|[13579][26])"
_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = rf"(?:{_YEAR}-{_DAY}|(?:\d\d{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
# With no leap second, which is valid at only one minute of the day.
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d+)?(?:[zZ]|[+-]{_CLOCK})"

_HEX = "[0-9a-fA-F]"
_LABEL = r"[a-zA-Z0-9](?:-?[a-zA-Z0-9]){0,31}"
_HOST = rf"{_LABEL}(?:\.{_LABEL}){{0,7}}"
_ATOM = r"[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]"
_EMAIL = rf"{_ATOM}(?:\.?{_ATOM}){{0,31}}@{_LABEL}(?:\.{_LABEL}){{1,7}}"
_IN_SEGMENT = rf"(?:[a-zA-Z0-9._~!$&'()*+,;=@-]|%{_HEX}{{2}})"
_PATH = rf"(?:/(?:{_IN_SEGMENT}|:)+)*/?"
_QUERY = rf"(?:\?(?:{_IN_SEGMENT}|[:/?])*)?(?:#(?:{_IN_SEGMENT}|[:/?])*)?"
_SCHEME = r"[a-zA-Z][a-zA-Z0-9+.-]*:"
_ORIGIN = rf"{_SCHEME}//[a-zA-Z0-9.-]+(?::\d{{1,4}})?"
_URI = rf"(?:{_ORIGIN}|{_SCHEME}(?:{_IN_SEGMENT}|:)+){_PATH}{_QUERY}"
_URI_REFERENCE = rf"{_URI}|{_IN_SEGMENT}*{_PATH}{_QUERY}"
_POINTER = r"(?:/(?:[^/~]|~[01])*)*"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_GROUP = rf"{_HEX}{{1,4}}"
_SOME_GROUPS = rf"(?:{_GROUP}(?::{_GROUP}){{0,3}})?::(?:{_GROUP}(?::{_GROUP}){{0,2}})?"
_IPV6 = rf"(?:{_GROUP}(?::{_GROUP}){{7}}|{_SOME_GROUPS})"
_SUBNET_V4, _SUBNET_V6 = rf"{_IPV4}/(?:3[0-2]|[12]?\d)", rf"{_IPV6}/(?:12[0-8]|1[01]\d|[1-9]?\d)"


def _base64(letters: str) -> str:
    return rf"(?:[{letters}]{{4}})*(?:[{letters}]{{2}}==|[{letters}]{{3}}=)?"


def _uuid(version: str) -> str:
    return rf"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}"


UUID = rf"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"
# JSON Schema's own, which the check holds an answer to.
STANDARD = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[tT]{_TIME}",
    "idn-hostname": _HOST,
    "idn-email": _EMAIL,
    "iri": _URI,
    **dict.fromkeys(("uri-reference", "iri-reference"), _URI_REFERENCE),
    "uri-template": r"(?:[a-zA-Z0-9._~!$&()*+,;=@:/?#-]|\{\w+\})*",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9]\d*)(?:#|{_POINTER})",
}
# pydantic's, which would fail its own parsing of the answer. A schema's own pattern takes their place.
CONVENTIONAL = {
    **{f"uuid{version}": _uuid(version) for version in "1345678"},
    "base64": _base64("A-Za-z0-9+/"),
    "base64url": _base64("A-Za-z0-9_-"),
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    **dict.fromkeys(("ipv4interface", "ipv4network"), _SUBNET_V4),
    **dict.fromkeys(("ipv6interface", "ipv6network"), _SUBNET_V6),
    **dict.fromkeys(("ipvanyinterface", "ipvanynetwork"), f"{_SUBNET_V4}|{_SUBNET_V6}"),
    "name-email": rf"\w[\w ]* <{_EMAIL}>|{_EMAIL}",
}
