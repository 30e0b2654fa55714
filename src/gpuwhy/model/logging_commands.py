"""The command lines that record given fields."""

from collections.abc import Iterable

from gpuwhy.model.fields import FIELDS

_DCGM_NAME_ID = 50


def smi_command(fields: Iterable[str], interval_ms: int = 1000) -> str:
    queries = ",".join(query for field in dict.fromkeys(fields) if (query := FIELDS[field].smi_query))
    return f"nvidia-smi --query-gpu=timestamp,index,name,{queries} --format=csv -lms {interval_ms} > gpu.csv"


def dcgm_command(fields: Iterable[str]) -> str:
    ids = ",".join(str(number) for field in dict.fromkeys(fields) if (number := FIELDS[field].dcgm_id))
    return f"dcgmi dmon -e {_DCGM_NAME_ID},{ids} > gpu.txt"
