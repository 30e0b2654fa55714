"""Notes on the stretches of a job that its recording lacks."""

from collections.abc import Iterator

from gpuwhy.model.recording import DRIVER_HUNG, UNFINISHED
from gpuwhy.model.result import Note
from gpuwhy.model.words import counted, duration
from gpuwhy.readers.logs.recording.tables import Session

# A driver may pause while a large job starts or ends. That is a fault once the pauses take this share of the recording.
_HUNG_SHARE = 0.1


def notes_on_missing_time(session: Session) -> Iterator[Note]:
    tables = session.tables
    end_s = max((rows["time_s"][-1] for rows in tables.values()), default=0)
    if session.header.program and "end" in session.header.tables and "end" not in tables:
        yield Note(
            UNFINISHED,
            f"The recording breaks off after {duration(end_s)}, so it may cover only part of the job. It is still "
            "being made, or its recorder was killed or could not write.",
        )
    hangs: dict[float, tuple[int, float | None]] = {}
    for time_s, gpu, length_s in tables["hang"].rows() if "hang" in tables else ():
        if length_s is not None or time_s not in hangs:
            hangs[time_s] = session.header.gpus[gpu].index, length_s
    if pauses_s := {time_s: length_s for time_s, (_, length_s) in hangs.items() if length_s is not None}:
        total_s, first_s = sum(pauses_s.values()), min(pauses_s)
        yield Note(
            DRIVER_HUNG if total_s >= _HUNG_SHARE * end_s else "driver_paused",
            f"The driver did not answer for {duration(total_s)} of {duration(end_s)}, in "
            f"{counted(len(pauses_s), 'pause')} from {duration(first_s)} on. Readings from then are missing.",
        )
    for time_s, (index, length_s) in hangs.items():
        if length_s is None:
            yield Note(
                DRIVER_HUNG,
                f"The driver never answered a call for GPU {index} after {duration(time_s)}. Readings from then on "
                "are missing.",
            )
