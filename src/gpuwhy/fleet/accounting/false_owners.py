"""Labels that look like a workload's and are not: the scrape's, the exporter's own, and words for "nobody"."""

import re

import polars as pl

from gpuwhy.fleet.query import LABEL, Query

_SCRAPED_FORMATS = r"Prometheus|Grafana"
_SCRAPE_JOBS = r"(?i)dcgm|exporter|gpu-metrics|^kubernetes-|^prometheus$"
_EXPORTER_NAMESPACES = (
    r"(?i)dcgm|exporter|gpu-operator|prometheus|(^|-)monitoring($|-)|^observability$|^(kube|gke-managed|gmp)-system$"
)
_EXPORTER_CONTAINER = "exporter"  # in dcgm-exporter's Helm chart, whatever the pod is called
_NOBODY = ("", "none", "None", "(none)", "null", "(null)")
_JOB, _NAMESPACE, _POD, _CONTAINER = (LABEL + name for name in ("job", "namespace", "pod", "container"))


def without_false_owners(rows: pl.DataFrame, query: Query, format_name: str | None) -> pl.DataFrame:
    """One host's owners, with null for such labels. What `--job-label` names is taken at its word."""
    is_scraped = bool(re.search(_SCRAPED_FORMATS, format_name or ""))
    owning = [LABEL + name for name in query.owning_labels if LABEL + name in rows.columns]
    rows = rows.with_columns(pl.when(~pl.col(name).is_in(_NOBODY)).then(name).alias(name) for name in owning)
    if _JOB in rows.columns and query.job_label != "job":
        # To Prometheus, `job` is the scrape's name. In a site's own table it is the workload's.
        rows = _blanked(rows, [_JOB], pl.lit(True) if is_scraped else _matches(rows, _JOB, _SCRAPE_JOBS))
    if _NAMESPACE in rows.columns and query.job_label != "namespace":
        rows = _blanked(rows, [_NAMESPACE, _POD, _CONTAINER], _is_of_exporter(rows, is_scraped=is_scraped))
    return rows


def _is_of_exporter(rows: pl.DataFrame, *, is_scraped: bool) -> pl.Expr:
    """Prometheus puts the exporter's namespace on the series of a free GPU. A workload's comes with its pod."""
    pod, container = (pl.col(name) if name in rows.columns else pl.lit(None, pl.String) for name in (_POD, _CONTAINER))
    is_usual = _matches(rows, _NAMESPACE, _EXPORTER_NAMESPACES)
    names_pods = is_scraped and _POD in rows.columns and rows[_POD].count() > 0
    is_of_chart = container.eq_missing(_EXPORTER_CONTAINER) & (is_usual | is_scraped)
    return is_of_chart | (pod.is_null() & (is_usual | names_pods))


def _matches(rows: pl.DataFrame, column: str, pattern: str) -> pl.Expr:
    values = rows[column].unique().drop_nulls()
    return pl.col(column).is_in(values.filter(values.str.contains(pattern)).implode()).fill_null(False)


def _blanked(rows: pl.DataFrame, columns: list[str], where: pl.Expr) -> pl.DataFrame:
    return rows.with_columns(pl.when(~where).then(name).alias(name) for name in columns if name in rows.columns)
