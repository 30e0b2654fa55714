"""gpuwhy's own recordings."""

from gpuwhy.model.recording import VERSION_KEY
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.source import Source

NAME = "gpuwhy recording"
PRIORITY = 100


def locate(log: Source) -> int | None:
    return log.find(rf'^\s*\{{"{VERSION_KEY}":', holding=VERSION_KEY)


def read(log: Source, options: ReadOptions) -> RawLog:
    from gpuwhy.readers.logs.recording.tables import parse
    from gpuwhy.readers.logs.recording.to_raw_log import to_raw_log

    sessions, skipped_lines = parse(log)
    if not (polled := [session for session in sessions if "poll" in session.tables]):
        raise log.refusal("the recording holds no readings yet. Let the recorder run for a moment.")
    return to_raw_log(polled, skipped_lines)
