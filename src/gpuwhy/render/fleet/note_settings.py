"""The admin's choices for the notes to owners, from a TOML file."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import msgspec

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.source import Source

_MAILBOX = r"\w[\w+-]*(\.[\w+-]+)*"
_ADDRESS = rf"{_MAILBOX}@[\w-]+(\.[\w-]+)*"


class NoteSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    least_gpu_hours: Annotated[float, msgspec.Meta(ge=0)] = 10.0  # wasted
    least_share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.1  # healthy jobs lose a few percent
    exclude: tuple[str, ...] = ()
    template: str | None = None
    sender: str | None = None  # makes the notes mail
    addresses: dict[str, str] = msgspec.field(default_factory=dict)

    def excludes(self, owner: str) -> bool:
        return any(fnmatchcase(owner, pattern) for pattern in self.exclude)

    def address_of(self, owner: str) -> str | None:
        """By default at the sender's domain, if the owner's name can be a mailbox's."""
        own = f"{owner}@{(self.sender or '').rpartition('@')[2]}"
        return self.addresses.get(owner) or (own if _is_address(own) else None)


def read_settings(path: Path | None) -> NoteSettings:
    if path is None:
        return NoteSettings()
    try:
        settings = msgspec.toml.decode(Source.open(path).text(), type=NoteSettings)
    except msgspec.DecodeError as error:
        raise GpuwhyError(f"{path}: {error}. It may set {', '.join(NoteSettings.__struct_fields__)}.") from None
    for address in filter(None, (settings.sender, *settings.addresses.values())):
        if not _is_address(address):
            raise GpuwhyError(f"{path}: {address!r} is not a plain address, such as hpc@example.org.")
    return msgspec.structs.replace(settings, template=settings.template and str(path.parent / settings.template))


def _is_address(text: str) -> bool:
    return re.fullmatch(_ADDRESS, text, re.ASCII) is not None
