"""A short note for each owner who wastes much, as Markdown or as mail. Nothing is sent."""

import re
from collections.abc import Callable, Sequence
from email.message import EmailMessage
from email.utils import formatdate
from hashlib import blake2b
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError
from jinja2.sandbox import SandboxedEnvironment

from gpuwhy.analysis.thresholds import LOSS_WORTH_TELLING
from gpuwhy.fleet.accounting.uses import WASTE
from gpuwhy.fleet.report.jobs import ADVICE
from gpuwhy.fleet.report.words import moment, unit_of
from gpuwhy.fleet.result import FleetDiagnosis, Job, Owner
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.words import percent, printable
from gpuwhy.output_file import NOTE, File, cannot_write, check_output, write_output
from gpuwhy.readers.source import Source
from gpuwhy.render.fleet.note_settings import read_settings
from gpuwhy.render.markdown import as_plain_text
from gpuwhy.render.wording.fleet import priced

_DEFAULT_TEMPLATE = Path(__file__).with_name("note.jinja")
_OWN_WASTE = tuple(use for use in WASTE if use != "throttled")  # a held clock is the machine's fault
_ADVICE = ADVICE | {"idle": "Release the GPU when nothing runs: end idle sessions, and do CPU stages with no GPU."}
_LONGEST_FILE_NAME = 64


class NoteWriter:
    """Make it before the work, so that a bad folder, setting or template costs nothing."""

    def __init__(self, folder: Path, settings_path: Path | None, inputs: Sequence[File | None]) -> None:
        self.folder, self._settings = folder, read_settings(settings_path)
        self._template_path = Path(self._settings.template or _DEFAULT_TEMPLATE)
        self._inputs = (*inputs, settings_path, self._template_path)
        if folder.exists() and not folder.is_dir():
            raise GpuwhyError(f"{folder} is a file. --notes takes a folder.")
        check_output(folder / ".note" if folder.exists() else folder, NOTE)
        environment = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined)
        try:
            self._template = environment.from_string(Source.open(self._template_path).text().decode())
        except TemplateSyntaxError as error:
            raise GpuwhyError(f"{self._template_path}, line {error.lineno}: {error.message}") from None

    def write(self, fleet: FleetDiagnosis) -> tuple[int, list[str]]:
        """How many were written, and the owners who have no address. Earlier notes go, so that none is sent twice."""
        if not any(owner.name for owner in fleet.owners):
            raise GpuwhyError("No sample has a user or a namespace to write to. Under Slurm, add --sacct.")
        settings, notes, unreachable = self._settings, {}, []
        for owner in filter(self._gets_note, fleet.owners):
            name = owner.name or ""
            if not settings.sender:
                text = self._body(fleet, owner, as_plain_text)
                notes[self.folder / f"{file_name(name)}.md"] = f"<!-- gpuwhy note -->\n{text}".encode()
            elif address := settings.address_of(name):
                notes[self.folder / f"{file_name(name)}.eml"] = self._mail(fleet, owner, address)
            else:
                unreachable.append(name)
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            for path in notes:
                check_output(path, NOTE, self._inputs)
            for path, content in notes.items():
                write_output(path, NOTE, [content], self._inputs)
            for path in (*self.folder.glob("*.md"), *self.folder.glob("*.eml")):
                if (
                    path not in notes
                    and path.is_file()
                    and NOTE.is_earlier(path)
                    and not self._template_path.samefile(path)
                ):
                    path.unlink()
        except OSError as error:
            raise cannot_write(self.folder, error) from None
        return len(notes), unreachable

    def _gets_note(self, owner: Owner) -> bool:
        settings, hours = self._settings, _own_waste(owner)
        least = max(settings.least_gpu_hours, settings.least_share * owner.allocated_gpu_hours)
        return owner.name is not None and hours > 0 and hours >= least and not settings.excludes(owner.name)

    def _mail(self, fleet: FleetDiagnosis, owner: Owner, address: str) -> bytes:
        message = EmailMessage()
        message["X-Generator"] = "gpuwhy note"
        message["From"], message["To"], message["Date"] = self._settings.sender, address, formatdate()
        message["Subject"] = f"Your GPU jobs: {unit_of(fleet).text(_own_waste(owner))} did no useful work"
        message.set_content(self._body(fleet, owner, printable))
        return message.as_bytes()

    def _body(self, fleet: FleetDiagnosis, owner: Owner, as_text: Callable[[str], str]) -> str:
        try:
            return self._template.render(_values(fleet, owner, as_text)).strip() + "\n"
        except Exception as error:  # it is the admin's program
            names = ", ".join(_values(fleet, owner, as_text))
            raise GpuwhyError(f"{self._template_path}: {error}. A template gets {names}.") from None


def file_name(owner: str) -> str:
    """No two owners get one name, even on a disk that ignores case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", owner) and len(owner) <= _LONGEST_FILE_NAME:
        return owner
    plain = re.sub(r"[^A-Za-z0-9]+", "-", owner).strip("-")[:_LONGEST_FILE_NAME]
    return f"{plain}+{blake2b(owner.encode(errors='replace'), digest_size=6).hexdigest()}"


def _own_waste(usage: Owner | Job) -> float:
    return sum(usage.hours_of(use) or 0 for use in _OWN_WASTE)


def _is_healthy(job: Job) -> bool:
    return _own_waste(job) < LOSS_WORTH_TELLING * job.allocated_gpu_hours


def _values(fleet: FleetDiagnosis, owner: Owner, as_text: Callable[[str], str]) -> dict[str, Any]:
    """All that a template can see: one owner's figures, as text."""
    unit, cause = unit_of(fleet), max(_OWN_WASTE, key=lambda use: owner.hours_of(use) or 0)
    jobs = [job for job in owner.jobs if job.cause in _OWN_WASTE and not _is_healthy(job)]

    def lost(usage: Owner | Job) -> dict[str, str]:
        cost = usage.wasted_cost and usage.wasted_cost * _own_waste(usage) / (usage.wasted_gpu_hours or 1)
        return {"wasted": unit.text(_own_waste(usage)), "cost": as_text(priced(cost, fleet.currency))}

    def advice(job: Job) -> str:
        return as_text(_ADVICE[job.cause] if job.advice == ADVICE[job.cause] else job.advice)

    def about(job: Job) -> dict[str, str]:
        title = f' "{job.labels["job_name"]}"' if job.labels.get("job_name") not in (None, job.name) else ""
        name = job.name if job.name.startswith("job ") else f"job {job.name}"
        texts = {"name": name + title, "id": job.labels.get("job") or job.name, "verdict": job.verdict}
        return (
            {key: as_text(text) for key, text in texts.items()}
            | lost(job)
            | {"cause": job.cause, "advice": advice(job)}
        )

    start_s, end_s = fleet.start_unix_s, fleet.end_unix_s
    return {
        "owner": as_text(owner.name or ""),
        "period": f"from {moment(start_s)} to {moment(end_s)} UTC" if start_s and end_s else "",
        "allocated": unit.text(owner.allocated_gpu_hours),
        **lost(owner),
        "share": as_text(percent(_own_waste(owner) / owner.allocated_gpu_hours)),
        "cause": cause,
        "advice": next((advice(job) for job in jobs if job.cause == cause), _ADVICE[cause]),
        "jobs": list(map(about, jobs)),
    }
