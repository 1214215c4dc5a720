"""Makes text from logs and inputs fit for a status field or a terminal."""

import re
from collections.abc import Iterable
from datetime import datetime

MASK = "***"
# Masking shorter values, such as "1" or "true", would garble the text and hide nothing.
_SHORTEST_SECRET = 5

_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[@-_])")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]{1,512}@")
_URL_SIGNATURE = re.compile(r"(?i)(?<=[?&])([\w-]{0,32}(?:sig|signature|token|credential|key))=[^&\s\"')]+")


def printable(text: str) -> str:
    """Drops terminal codes and control characters. Tabs and line breaks stay."""
    return _UNPRINTABLE.sub("", _TERMINAL_CODE.sub("", text))


def one_line(text: str, limit: int = 500) -> str:
    line = " ".join(printable(text[: limit * 8]).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


class Masker:
    """Hides known secret values, and the credentials in URLs. Mask before you shorten a text."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        # A log is read a line at a time, so each line of a key file must be hidden by itself.
        parts = {part.strip() for secret in secrets for part in (secret, repr(secret)[1:-1], *secret.splitlines())}
        self._secrets = sorted((part for part in parts if len(part) >= _SHORTEST_SECRET), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        if "://" in text:
            text = _URL_SIGNATURE.sub(rf"\1={MASK}", _URL_LOGIN.sub(f"{MASK}@", text))
        return text


def duration(seconds: float) -> str:
    """As a spec writes it: 90 is 1m30s."""
    minutes, rest = divmod(round(seconds, 3), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number:g}{unit}" for number, unit in parts if number) or "0s"


def byte_size(count: int) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def timestamp(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")
