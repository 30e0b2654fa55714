"""The units that logs use, as factors to the unit of each field."""

import re

from gpuwhy.model.fields import FIELDS

_BYTES = {"b": 1, "byte": 1, "bytes": 1, "kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_RATES = _BYTES | {"kb": 1e3, "mb": 1e6, "gb": 1e9}
_SIZES = _BYTES | {"kb": 2**10, "mb": 2**20, "gb": 2**30, "tb": 2**40}  # GPU tools mean MiB by MB


def _table(**spellings: float) -> dict[str, float]:
    return {spelling: factor for names, factor in spellings.items() for spelling in names.split("_")}


FACTORS: dict[str, dict[str, float]] = {
    "pct": {"%": 1, **_table(pct_percent_percentage_perc=1, ratio_frac_fraction=100)},
    "w": _table(w_watt_watts=1, mw_milliwatts=1e-3, uw_microwatts=1e-6, kw=1e3),
    "j": _table(j_joule_joules=1, mj_millijoules=1e-3, uj=1e-6, kj=1e3, wh=3600, kwh=3.6e6),
    "mhz": _table(mhz=1, ghz=1e3, khz=1e-3, hz_hertz=1e-6),
    "c": _table(c_degc_celsius_deg_degrees_celsiusdegree=1, f_degf_fahrenheit=5 / 9),
    "mib": {unit: size / 2**20 for unit, size in _SIZES.items()},
    "bytes_s": {unit + per: size for unit, size in _RATES.items() for per in ("/s", "s", "ps", "persec", "pers", "")},
    "s": _table(s_sec_secs_second_seconds=1, ms_msec_millis_milliseconds=1e-3, us_usec=1e-6, ns_nsec=1e-9)
    | _table(min_minutes=60, h_hours=3600),
}
ALL_UNITS = frozenset(unit for table in FACTORS.values() for unit in table)
FAHRENHEIT_OFFSET_C = -32 * 5 / 9
_UNIT_OF_KEY = {"time": "s", "process_mem_mib": "mib", "process_util_pct": "pct"}


def factors_for(target: str) -> dict[str, float]:
    """The units that a field or key may come in."""
    return FACTORS.get((FIELDS[target].unit if target in FIELDS else _UNIT_OF_KEY.get(target)) or "", {})


def plain_unit(unit: str) -> str:
    """A unit as the tables spell it: lower case, with no degree sign, however that was mangled."""
    return re.sub("[^!-~]", "", re.sub("[\u00b5\u03bc]", "u", unit.lower()))
