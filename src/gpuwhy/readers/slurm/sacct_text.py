"""`sacct --parsable2` and `--parsable`, with any fields in any order."""

import re

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.model.words import counted, listed
from gpuwhy.readers.slurm.records import COMMAND, Records
from gpuwhy.readers.source import Source
from gpuwhy.readers.zone import local_zone

_NEEDED = (("JobID", "JobIDRaw"), ("Start",), ("End", "Elapsed", "ElapsedRaw"), ("NodeList",))
_PLAIN = {"user": "User", "account": "Account", "partition": "Partition", "job_name": "JobName", "nodes": "NodeList"}
_USED = {
    *(name for names in _NEEDED for name in names),
    *_PLAIN.values(),
    *("State", "Timelimit", "TimelimitRaw", "AllocTRES", "ReqTRES"),
}
# sacct does not quote, and these hold whatever a user typed.
_FREE_TEXT = r"JobName|SubmitLine|WorkDir|Constraints|Extra|Std(In|Out|Err)|\w*Comment"
_SHAPES = {
    "JobID(Raw)?|Elapsed(Raw)?|Suspended|(System|Total|User)CPU|ExitCode": r"\d[^|]*",
    "Start|End|Submit": r"\d{4}[^|]*|Unknown|None",
    "State": "[A-Z][^|]*",
    "(Alloc|Req)TRES": r"(?:\w[^|=]*=[^|]*)?",
    "UID|GID|AllocCPUS|NCPUS": r"\d*",
}
_NO_TIME = ("Unknown", "None", "")
_HOUR_S = 3600


def read_text(source: Source, delimiter: str | None = None) -> Records:
    lines = pl.Series([source.text().decode()]).str.split("\n").explode().str.strip_chars_end()
    lines = lines.filter((lines != "") & ~lines.str.starts_with("sacct: ") & ~lines.str.starts_with("#"))
    header = lines[0] if len(lines) else ""
    delimiter = delimiter or max("|;^\t", key=header.count)
    names = header.split(delimiter)
    if len(names) < 2:
        raise source.refusal(f"sacct's plain table cuts long values short. Save this instead:\n  {COMMAND}")
    if missing := [choices[0] for choices in _NEEDED if not set(choices) & set(names)]:
        raise source.refusal(f"sacct's output lacks {listed(missing)}. Save this instead:\n  {COMMAND}")
    lines = lines.filter(lines != header)  # several outputs, one after another
    cells = _cells(lines, names, delimiter)
    skipped = len(lines) - len(cells)
    cells = cells.with_columns(pl.lit(None, pl.String).alias(name) for name in _USED - set(names))
    cells = cells.with_columns(job=pl.coalesce("JobID", "JobIDRaw")).filter(~pl.col("job").str.contains(r"\."))  # steps
    (start_s, is_local), (end_s, _) = _times(cells["Start"], source), _times(cells["End"], source)
    elapsed_s = pl.coalesce(_number("ElapsedRaw"), _length_s("Elapsed"))
    if "End" not in names:
        end_s = pl.when(pl.col("State").ne_missing("RUNNING")).then(start_s + elapsed_s)
    elif is_local:  # it ended in the second of two hours with one name
        end_s = end_s + _HOUR_S * (end_s < start_s)
    rows = cells.select(
        "job",
        **_PLAIN,
        raw_id="JobIDRaw",
        state=pl.col("State").str.extract(r"^(\w+)"),  # as in "CANCELLED by 1000"
        resources=pl.coalesce("AllocTRES", "ReqTRES"),
        start_s=start_s,
        end_s=end_s,
        elapsed_s=elapsed_s,
        limit_s=pl.coalesce(60 * _number("TimelimitRaw"), _length_s("Timelimit")),
    )
    message = f"{source.name}: skipped {counted(skipped, 'line')} whose fields do not match the header."
    return Records(rows, is_local, (Note("skipped_lines", message),) if skipped else ())


def _cells(lines: pl.Series, names: list[str], delimiter: str) -> pl.DataFrame:
    places = {name: at for at, name in enumerate(names) if name in _USED}
    split = lines.str.split(delimiter).alias("cells")
    whole = split.filter(split.list.len() == len(names)).to_frame()
    cells = whole.select(pl.col("cells").list.get(at).alias(name) for name, at in places.items())
    if (longer := lines.filter(split.list.len() > len(names))).is_empty():
        return cells
    # Where the extra delimiters could be in either of two fields, the line is left out: it might charge another user.
    lazy, greedy = (_matched(longer, names, places, delimiter, free) for free in (".*?", ".*"))
    is_certain = pl.all_horizontal(pl.col(name) == greedy[name] for name in places if name != "JobName")
    return pl.concat([cells, lazy.filter(is_certain).select(cells.columns)])


def _matched(
    lines: pl.Series, names: list[str], places: dict[str, int], delimiter: str, free_text: str
) -> pl.DataFrame:
    shapes = {_FREE_TEXT: free_text, **_SHAPES}
    patterns = (next((shape for key, shape in shapes.items() if re.fullmatch(key, name)), "[^|]*") for name in names)
    groups = (
        f"(?<{name}>{pattern})" if places.get(name) == at else f"(?:{pattern})"
        for at, (name, pattern) in enumerate(zip(names, patterns, strict=True))
    )
    between = pl.escape_regex(delimiter)
    return lines.str.extract_groups(f"^{between.join(groups)}$".replace("[^|", f"[^{between}")).struct.unnest()


def _times(texts: pl.Series, source: Source) -> tuple[pl.Expr, bool]:
    """Unix times, and whether they were local ones. SLURM_TIME_FORMAT decides how they are written."""

    def parsed(pattern: str) -> pl.Series:
        moments = texts.str.replace(" ", "T").str.to_datetime(pattern, strict=False)
        return moments.dt.epoch("s").cast(pl.Float64)

    wall_s = parsed("%Y-%m-%dT%H:%M:%S")
    local_s = wall_s - pl.Series(local_zone().offset_s(wall_s.to_numpy()))
    unix_s = texts.str.extract(r"^(\d{9,10})$").cast(pl.Float64).fill_null(parsed("%Y-%m-%dT%H:%M:%S%#z"))
    unix_s = unix_s.fill_null(local_s)
    if len(unread := texts.filter(unix_s.is_null() & ~texts.is_in(_NO_TIME))):
        raise source.refusal(f"the time {unread[0][:40]!r} cannot be read. Run sacct with SLURM_TIME_FORMAT=%s.")
    return pl.lit(unix_s), wall_s.count() > 0


def _number(name: str) -> pl.Expr:
    return pl.col(name).str.extract(r"^(\d+)$").cast(pl.Float64)


def _length_s(name: str) -> pl.Expr:
    """From [DD-[HH:]]MM:SS. UNLIMITED and Partition_Limit are null."""
    parts = pl.col(name).str.extract_groups(r"^(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)$")
    days, hours, minutes, seconds = (parts.struct.field(str(at)).cast(pl.Float64) for at in range(1, 5))
    return 86_400 * days.fill_null(0) + _HOUR_S * hours.fill_null(0) + 60 * minutes + seconds
