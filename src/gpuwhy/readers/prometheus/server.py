"""One request to a server: sent again after a passing fault, and never taken for whole when it is partial."""

import base64
import os
import random
import re
import time
from collections.abc import Mapping
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from gpuwhy.model.errors import GpuwhyError

Data = TypeVar("Data")

ATTEMPTS = 5
FIRST_PAUSE_S = 0.5  # doubled after each attempt
_LONGEST_PAUSE_S = 60.0  # whatever Retry-After asks for
_TIMEOUT = httpx.Timeout(130.0, connect=10.0)  # Prometheus itself gives up after 120 s, and says so
MOST_REPLY_BYTES = 256 << 20
_MOST_REDIRECTS = 5
_LONGEST_QUOTE = 300
# Prometheus gives 422 for a query that is too large, Thanos for a store that is down, and VictoriaMetrics for anything.
_CANNOT_RUN = 422
_PASSING_STATUSES = (408, _CANNOT_RUN, 425, 429, 499, 500, 502, 503, 504)
_TOO_LARGE = (
    r"(?i)too many (samples|chunks|series|points)|too large|exceed(s|ed) (the )?(max|limit)|select more than"
    r"|exceeded \w+ limit|limit \d+ violated|timeseries exceeds|not enough memory|larger than max|err-mimir-max-"
)
_TIMED_OUT = r"(?i)deadline exceeded|timeout exceeded|timed out"
_BAD_QUERY = r"(?i)cannot parse|parse error|error parsing"
_WHERE_THE_API_IS = "Give the address under which /api/v1/query is served; for Mimir it ends in /prometheus."
# Thanos and VictoriaMetrics otherwise answer with what they have when one of their stores is down.
_WHOLE_OR_NOTHING = {"partial_response": "false", "deny_partial_response": "1"}


TOKEN = "GPUWHY_PROMETHEUS_TOKEN"
USER = "GPUWHY_PROMETHEUS_USER"
PASSWORD = "GPUWHY_PROMETHEUS_PASSWORD"
TENANT = "GPUWHY_PROMETHEUS_TENANT"
HOW_TO_GIVE = f"Set {TOKEN}, or {USER} and {PASSWORD}, in the environment"


class TooLargeError(GpuwhyError):
    """The server would answer a smaller question."""


class _PassingError(Exception):
    def __init__(self, cause: str, *, pause_s: float = 0.0, is_timeout: bool = False, status: int = 0) -> None:
        super().__init__(cause)
        self.pause_s, self.is_timeout, self.status = pause_s, is_timeout, status


class _Reply(msgspec.Struct):
    status: str
    data: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(b"null"))
    error: str = ""
    error_type: str = msgspec.field(default="", name="errorType")
    warnings: list[str] | None = None
    is_partial: bool = msgspec.field(default=False, name="isPartial")


def base_address(url: str) -> str:
    """The address without an API path. One that may hold a secret is refused without being repeated."""
    if re.search(r"[@?#]", url):
        raise GpuwhyError(
            "The Prometheus address may not hold a user, a password or a query, which would show in reports and in "
            f"the process list. {HOW_TO_GIVE}."
        )
    try:
        address = httpx.URL(url.strip())
        is_valid = address.scheme in ("http", "https") and bool(address.host) and (address.port or 0) < 2**16
    except (httpx.InvalidURL, UnicodeError):
        is_valid = False
    if not is_valid:
        raise GpuwhyError(
            "--prometheus must be an http:// or https:// address, such as https://prometheus.example:9090."
        )
    return re.sub(r"(/api/v1(/.*)?|/graph|/query)?/*$", "", url.strip())


class Server:
    """Use as a context manager. `address` comes from `base_address`."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._client = httpx.Client(headers=headers(), timeout=_TIMEOUT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def get(self, path: str, query: Mapping[str, Any], kind: type[Data], *, can_shrink: bool = False) -> Data:
        """The reply's `data`.

        With `can_shrink`, running out of time counts as too large. So does a 422 that outlasts every attempt, since
        it may be a limit in words that are not known here.
        """
        url = httpx.URL(f"{self.address}/api/v1/{path}", params={**query, **_WHOLE_OR_NOTHING})
        attempt = 0
        while True:
            try:
                return self._data_of(*self._send(url), kind)
            except _PassingError as fault:
                attempt += 1
                if can_shrink and (fault.is_timeout or (attempt == ATTEMPTS and fault.status == _CANNOT_RUN)):
                    raise self._refusal(str(fault), TooLargeError) from None
                if attempt == ATTEMPTS:
                    advice = "Check the address and the server's health, then run this again."
                    raise self._refusal(f"{fault}, in {ATTEMPTS} attempts. {advice}") from None
                backoff_s = FIRST_PAUSE_S * 2 ** (attempt - 1) * random.uniform(0.5, 1.0)
                time.sleep(min(max(backoff_s, fault.pause_s), _LONGEST_PAUSE_S))

    def _send(self, url: httpx.URL) -> tuple[httpx.Response, bytearray]:
        try:
            for _ in range(_MOST_REDIRECTS):
                with self._client.stream("GET", url) as response:
                    if response.next_request is None:
                        return response, self._body_of(response)
                    url = self._redirected(url, response.next_request.url)
        except (httpx.RequestError, httpx.InvalidURL) as error:
            cause = _quoted(str(error) or type(error).__name__)
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                advice = "If it is your own authority's, name that certificate in SSL_CERT_FILE."
                raise self._refusal(f"its certificate is not trusted ({cause}). {advice}") from None
            raise _PassingError(f"no answer ({cause})", is_timeout=isinstance(error, httpx.ReadTimeout)) from None
        raise self._refusal("it redirects in a circle. Give the address of the API itself.")

    def _redirected(self, url: httpx.URL, target: httpx.URL) -> httpx.URL:
        if (target.scheme, target.host, target.port) != (url.scheme, url.host, url.port):
            origin = _quoted(f"{target.scheme}://{target.netloc.decode()}")
            raise self._refusal(
                f"it redirects to {origin}, where gpuwhy does not follow. If the API is there, give that "
                f"address. If that is a login page: {HOW_TO_GIVE}."
            )
        return target

    def _body_of(self, response: httpx.Response) -> bytearray:
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MOST_REPLY_BYTES:
                raise self._refusal(f"its reply is over {MOST_REPLY_BYTES >> 20} MiB", TooLargeError)
        return body

    def _data_of(self, response: httpx.Response, body: bytearray, kind: type[Data]) -> Data:
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except (msgspec.MsgspecError, UnicodeError, RecursionError):
            reply = None
        if not response.is_success or (reply and reply.status != "success"):
            raise self._fault(response, reply, body)
        if reply is None and re.match(rb'\s*(\{\s*"status"|$)', body):
            raise _PassingError("its reply was cut short")
        if reply and (reply.warnings or reply.is_partial):
            raise _PassingError(
                f"it gave only a partial answer ({_quoted('; '.join(reply.warnings or ['isPartial']))})"
            )
        try:
            return msgspec.json.decode(reply.data if reply else b"", type=kind)
        except (msgspec.MsgspecError, UnicodeError):
            raise self._refusal(f"its reply is not that of Prometheus' API. {_WHERE_THE_API_IS}") from None

    def _fault(self, response: httpx.Response, reply: _Reply | None, body: bytearray) -> Exception:
        status = response.status_code
        if status in (401, 403):
            was_sent = "Authorization" in self._client.headers
            cause = "it refused the credentials" if was_sent else "it wants credentials"
            return self._refusal(f"{cause} (HTTP {status}). {HOW_TO_GIVE}, on any workers too.")
        if status in (404, 405):
            return self._refusal(f"there is no Prometheus API here (HTTP {status}). {_WHERE_THE_API_IS}")
        words = reply.error if reply else "" if body.lstrip().startswith(b"<") else body.decode(errors="replace")
        cause = f"it answered HTTP {status}" + (f" ({_quoted(words)})" if words.strip() else "")
        if status == 413 or (status != 429 and re.search(_TOO_LARGE, words)):
            return self._refusal(cause, TooLargeError)
        if status in _PASSING_STATUSES and not (status == _CANNOT_RUN and re.search(_BAD_QUERY, words)):
            asked_s = response.headers.get("Retry-After", "")
            is_timeout = status == 504 or (reply is not None and reply.error_type == "timeout")
            is_timeout |= status == _CANNOT_RUN and re.search(_TIMED_OUT, words) is not None
            pause_s = float(asked_s) if asked_s.isdecimal() else 0
            return _PassingError(cause, pause_s=pause_s, is_timeout=is_timeout, status=status)
        return self._refusal(f"{cause}. Check the --label filters and the window.")

    def _refusal(self, cause: str, kind: type[GpuwhyError] = GpuwhyError) -> GpuwhyError:
        return kind(f"{self.address}: {cause}")


def _quoted(words: str) -> str:
    return " ".join(without_secrets(words).split())[:_LONGEST_QUOTE]


def headers() -> dict[str, str]:
    token, tenant, basic = _one_line(TOKEN), _one_line(TENANT), _basic()
    if token and basic:
        raise GpuwhyError(f"Both {TOKEN} and {USER} are set. Unset the one that this server does not take.")
    if os.environ.get(PASSWORD) and not basic and not token:
        raise GpuwhyError(f"{PASSWORD} is set without {USER}. Set both.")
    authorization = f"Bearer {token.removeprefix('Bearer ')}" if token else basic and f"Basic {basic}"
    # Mimir and Cortex read the first of the tenant's headers, and Thanos the second.
    found = {"Authorization": authorization, "X-Scope-OrgID": tenant, "THANOS-TENANT": tenant}
    return {name: value for name, value in found.items() if value}


def without_secrets(text: str) -> str:
    """A server's words, which may repeat the request."""
    for secret in (_basic(), os.environ.get(TOKEN, "").strip().removeprefix("Bearer "), os.environ.get(PASSWORD, "")):
        for spelling in (secret, quote(secret, safe="", errors="replace")) if secret else ():
            text = text.replace(spelling, "[hidden]")
    return text


def _basic() -> str:
    user = os.environ.get(USER)
    return base64.b64encode(os.fsencode(f"{user}:{os.environ.get(PASSWORD, '')}")).decode() if user else ""


def _one_line(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise GpuwhyError(f"{variable} holds a line break or another character that HTTP does not allow. Set it again.")
    return value
