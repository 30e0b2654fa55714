"""How a report that will be passed around names its inputs."""

import os
import re
from pathlib import PurePath

_FOLDERS = re.compile(r"(?:^|(?<=, )|(?<= with )|(?<= and ))(?:(?!, | with | and ).)*[/\\](?=[^/\\,])")


def file_names(source: str | None) -> str:
    """Without their folders, which mean nothing to another reader and may name the user."""
    if source and os.path.isfile(source):  # noqa: PTH113 (Path raises on a long name)
        return PurePath(source).name  # its folders may hold the words that join several names
    return source if source and "://" in source else _FOLDERS.sub("", source or "telemetry")
