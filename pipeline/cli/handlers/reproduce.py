"""`driftwell reproduce`."""

from collections.abc import Callable, Iterable
from pathlib import Path

from ....generators import open_source
from ....generators.logs import LOGS
from ....models import DriftwellError
from ...engine.warm_up import warm_up
from ...evaluation.backtest import replacing
from ...evaluation.experiments import cdcms, cdcms_paper, droplets
from ...evaluation.reports.cdcms import accuracy_table, cdcms_report
from ...evaluation.reports.droplets import droplets_report, gain_table
from ...evaluation.reports.page import Table
from .tables import print_figures

Say = Callable[[str], object]
_PAPERS_NAMES = {"kddcup99": "kddcup"}


def reproduce_paper(
    paper: str, seeds: int, data: Path | None, download: bool, streams: list[str] | None, path: Path, say: Say
) -> None:
    with replacing(path) as file:  # opened first, so that a wrong path fails before the experiments
        page, table = (_cdcms if paper == "cdcms" else _droplets)(seeds, data, download, streams, say)
        file.write(page.encode())
    rows = [
        [cell if isinstance(cell, str) else cell.text + f" ({cell.paper})" * bool(cell.paper) for cell in row]
        for row in table.rows
    ]
    print_figures(table.headings, (), rows)
    print(f"\nThe paper's figures are in brackets. Wrote {path}")


def _chosen(streams: list[str] | None, available: Iterable[str]) -> list[str]:
    if unknown := set(streams or []) - set(available):
        raise DriftwellError(f"no stream {min(unknown)!r} in this experiment; it has {', '.join(available)}")
    return [name for name in available if not streams or name in streams]


def _cdcms(seeds: int, data: Path | None, download: bool, streams: list[str] | None, say: Say) -> tuple[str, Table]:
    files = cdcms.find_real_streams(data) if data else {}
    streams = streams and [_PAPERS_NAMES.get(name, name) for name in streams]
    chosen = _chosen(streams, [*cdcms_paper.TABLE_III, *(cdcms_paper.TABLE_IV if streams or download else files)])
    logs = {_PAPERS_NAMES.get(log, log): log for log in LOGS}
    real = {name: open_source(files.get(name, logs[name])).name for name in chosen if name in logs}
    warm_up(cdcms_paper.LEARNERS, say, late_labels=False)
    synthetic = [name for name in chosen if name not in real]
    results = cdcms.run_experiments(synthetic, real, seeds)
    shown = {name: results[name] for name in synthetic or real}
    return cdcms_report(results, real, seeds), accuracy_table(shown, cdcms_paper.TABLE_III | cdcms_paper.TABLE_IV)


def _droplets(seeds: int, data: Path | None, download: bool, streams: list[str] | None, say: Say) -> tuple[str, Table]:
    if data or download:
        raise DriftwellError(
            f"{'--data' if data else '--download'} is for cdcms; the Droplets experiments use synthetic streams only"
        )
    chosen = _chosen(streams, droplets.STREAMS)
    warm_up(["droplets"], say, late_labels=False)
    results = droplets.run_experiments(chosen, seeds)
    return droplets_report(results, seeds), gain_table(results)
