"""Credentials come from the environment of the process that sends the request, and go nowhere else."""

import base64
import os
from urllib.parse import quote

from gpuwhy.model.errors import GpuwhyError

TOKEN = "GPUWHY_PROMETHEUS_TOKEN"
USER = "GPUWHY_PROMETHEUS_USER"
PASSWORD = "GPUWHY_PROMETHEUS_PASSWORD"
TENANT = "GPUWHY_PROMETHEUS_TENANT"
HOW_TO_GIVE = f"Set {TOKEN}, or {USER} and {PASSWORD}, in the environment"


def headers() -> dict[str, str]:
    token, tenant, basic = _one_line(TOKEN), _one_line(TENANT), _basic()
    if token and basic:
        raise GpuwhyError(f"Both {TOKEN} and {USER} are set. Unset the one that this server does not take.")
    if os.environ.get(PASSWORD) and not basic and not token:
        raise GpuwhyError(f"{PASSWORD} is set without {USER}. Set both.")
    authorization = f"Bearer {token.removeprefix('Bearer ')}" if token else basic and f"Basic {basic}"
    found = {"Authorization": authorization, "X-Scope-OrgID": tenant}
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
