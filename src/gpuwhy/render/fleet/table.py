"""A fleet's groups as a table for a spreadsheet."""

from dataclasses import fields

import polars as pl

from gpuwhy.fleet.result import FleetDiagnosis, Usage
from gpuwhy.readers.logs.flat_table import without_formulas

_DECIMALS = 6


def as_csv(fleet: FleetDiagnosis) -> str:
    """Every row says whether the answer is complete, since a row may travel alone."""
    groups = fleet.groups
    figures = [
        pl.Series(one.name, [getattr(group, one.name) for group in groups], pl.Int64 if one.type is int else pl.Float64)
        for one in fields(Usage)
    ]
    labels = [
        pl.Series(f"label_{name}", [group.labels[name] for group in groups], pl.String) for name in groups[0].labels
    ]
    table = pl.DataFrame([pl.Series("name", [group.name for group in groups]), *figures, *labels])
    table = table.with_columns(currency=pl.lit(fleet.currency)) if fleet.currency else table
    return without_formulas(table.with_columns(complete=fleet.complete)).write_csv(float_precision=_DECIMALS)
