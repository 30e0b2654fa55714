"""gpuwhy's own recordings."""

from gpuwhy.model.recording import VERSION_KEY
from gpuwhy.readers.log import Log
from gpuwhy.readers.options import ReadOptions
from gpuwhy.readers.raw import RawLog

NAME = "gpuwhy recording"
PRIORITY = 100


def locate(log: Log) -> int | None:
    return log.find(rf'^\s*\{{"{VERSION_KEY}":')


def read(log: Log, options: ReadOptions) -> RawLog:
    from gpuwhy.readers.recordings.assembly import assemble
    from gpuwhy.readers.recordings.parsing import parse

    sessions, skipped_lines = parse(log)
    if not any("poll" in session.tables for session in sessions):
        raise log.refusal("the recording holds no readings yet. Let the recorder run for a moment.")
    return assemble([session for session in sessions if "poll" in session.tables], skipped_lines)
