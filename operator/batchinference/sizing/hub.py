"""A model's files on the Hugging Face hub, or on the mirror that HF_ENDPOINT names."""

import json
import re
from collections.abc import Mapping
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from batchinference.protocol.reasons import Problem, ProblemError, Reason
from batchinference.protocol.text import Masker, one_line
from batchinference.storage.backend import Entry

_MOST_PAGES, _LARGEST_PAGE = 100, 16 << 20
_FOLDER = "Or pass --model-dir with a copy of the model."


class Hub:
    def __init__(self, name: str, revision: str | None, env: Mapping[str, str]) -> None:
        self._name, self._revision = name, quote(revision or "main", safe="")
        self._endpoint = (env.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._token = env.get("HF_TOKEN", "").strip()
        self._mask = Masker([self._token])

    def entries(self) -> list[Entry]:
        entries: list[Entry] = []
        query = "recursive=true"
        for _ in range(_MOST_PAGES):
            page, links = self._get(f"api/models/{quote(self._name)}/tree/{self._revision}?{query}", _LARGEST_PAGE)
            try:
                entries += [Entry(f["path"], int(f["size"]), "") for f in json.loads(page) if f["type"] == "file"]
            except (ValueError, KeyError, TypeError):
                break
            # Only the link's query: a mirror may pass on the address of the hub behind it.
            if not (following := re.search(r'<[^>?]*\?([^>]*)>; *rel="next"', links)):
                return entries
            query = following[1]
        raise self._problem(Reason.MODEL_NOT_FOUND, "its reply is not a list of files", "HF_ENDPOINT")

    def read(self, entry: Entry, start: int = 0, end: int | None = None) -> bytes:
        # From the first byte, so that it does not matter whether a mirror honours the range.
        path = f"{quote(self._name)}/resolve/{self._revision}/{quote(entry.key)}"
        return self._get(path, end or entry.size, {"Range": f"bytes=0-{end - 1}"} if end else {})[0][start:]

    def _get(self, path: str, most: int, headers: dict[str, str] | None = None) -> tuple[bytes, str]:
        """The start of the body, and the Link header."""
        try:
            request = Request(f"{self._endpoint}/{path}", headers=headers or {})
            if self._token:
                # Large files redirect to another host, which must not get the token.
                request.add_unredirected_header("Authorization", f"Bearer {self._token}")
            with urlopen(request, timeout=30) as response:
                return response.read(most), response.headers.get("Link", "")
        except HTTPError as error:
            said = f"{error.code} {error.headers.get('X-Error-Message') or error.reason}"
            if error.code in (401, 403):
                check = "spec.model.name, and that HF_TOKEN in this shell may read the model"
                raise self._problem(Reason.MODEL_ACCESS_DENIED, said, check) from None
            raise self._problem(Reason.MODEL_NOT_FOUND, said, "spec.model.name and spec.model.revision") from None
        except (OSError, ValueError, HTTPException) as error:
            raise self._problem(Reason.MODEL_NOT_FOUND, str(error), "the network, HF_ENDPOINT and HF_TOKEN") from None

    def _problem(self, reason: Reason, why: str, check: str) -> ProblemError:
        message = one_line(self._mask(f'Cannot read "{self._name}" at {self._endpoint}: {why}'))
        return ProblemError(Problem(reason, message, f"Check {check}. {_FOLDER}"))
