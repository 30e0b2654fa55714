"""How a report that will be passed around names its inputs."""

import re

_FOLDERS = re.compile(r"(?:^|(?<=, )|(?<= with )|(?<= and ))(?:(?!, | with | and ).)*[/\\](?=[^/\\,])")


def file_names(source: str | None) -> str:
    """Without their folders, which mean nothing to another reader and may name the user."""
    return source if source and "://" in source else _FOLDERS.sub("", source or "telemetry")
