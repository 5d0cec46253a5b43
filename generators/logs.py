"""The public logs of the CDCMS paper, which are downloaded once into the user's cache."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from .errors import SourceError
from .files.options import ReadOptions
from .files.reading import DataFile

_ZHU = "https://www.cse.fau.edu/~xqzhu/Stream/"
_TIMEOUT_SECONDS = 30
_KDD_COLUMNS = """
    duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot num_failed_logins
    logged_in num_compromised root_shell su_attempted num_root num_file_creations num_shells num_access_files
    num_outbound_cmds is_host_login is_guest_login count srv_count serror_rate srv_serror_rate rerror_rate
    srv_rerror_rate same_srv_rate diff_srv_rate srv_diff_host_rate dst_host_count dst_host_srv_count
    dst_host_same_srv_rate dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate
    dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate label
"""


class Log(NamedTuple):
    addresses: tuple[str, ...]  # tried in turn
    sha256: str | None = None
    column_names: str = ""  # where the file has no header


LOGS = {
    # KDD Cup 1999, the 10% file: the address and the checksum that scikit-learn has.
    "kddcup99": Log(
        ("https://ndownloader.figshare.com/files/5976042",),
        "8045aca0d84e70e622d1148d7df782496f6333bf6eb979a1b0837c42a9fd9561",
        _KDD_COLUMNS,
    ),
    # Both prepared by Xingquan Zhu. The first copy of Sensor is CapyMOA's.
    "sensor": Log(
        (
            "https://www.dropbox.com/scl/fi/tyvtg4g9nop80gc2zuhog/sensor.arff.gz"
            "?rlkey=dfocd19pu67lvp4zj2tcaajoq&st=ajjxsxg3&dl=1",
            f"{_ZHU}sensor.arff",
        )
    ),
    "powersupply": Log(
        (f"https://web.archive.org/web/20240412182658/{_ZHU}powersupply.arff", f"{_ZHU}powersupply.arff")
    ),
}


def open_log(name: str, options: ReadOptions) -> DataFile:
    return DataFile(fetch_log(name), replace(options, column_names=LOGS[name].column_names.split()))


def fetch_log(name: str) -> Path:
    """The log's file in the cache. It has no ending, so that a copy in any format can be put there."""
    path = platformdirs.user_cache_path("driftwell") / "logs" / name
    if path.is_file():
        return path
    failures = []
    for address in LOGS[name].addresses:
        try:
            _download(address, LOGS[name].sha256, path)
            return path
        except (OSError, ValueError, SourceError) as error:
            failures.append(f"{address.split('/')[2]}: {_cause(error)}")
    raise SourceError(
        f"could not download {name} ({'; '.join(failures)}); give the path of a local copy, or save one as {path}"
    )


def _download(address: str, sha256: str | None, path: Path) -> None:
    import pooch
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

    pooch.get_logger().setLevel("WARNING")
    console = Console(stderr=True)
    console.print(f"Downloading {path.name}; this happens once", highlight=False)
    columns = BarColumn(), DownloadColumn(), TransferSpeedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        fetch: Any = pooch.HTTPDownloader(progressbar=_Bar(progress), chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS)  # type: ignore

        def fetch_and_check(url: str, draft: str, owner: object) -> None:
            fetch(url, draft, owner)
            if not sha256:  # a web page in the file's place must not be kept
                DataFile(Path(draft), ReadOptions(format="arff"))

        pooch.retrieve(address, sha256, path.name, path.parent, downloader=fetch_and_check)  # type: ignore


def _cause(error: Exception) -> str:
    if isinstance(error, SourceError):
        return "what came is not an ARFF file"
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code}"
    if isinstance(error, OSError):
        return error.strerror or type(error).__name__
    return "the checksum does not match"


class _Bar:
    """Rich's bar, with the calls that pooch makes."""

    total = 0

    def __init__(self, progress: Any) -> None:
        self._progress, self._task = progress, progress.add_task("", total=None)

    def update(self, size: int) -> None:
        self._progress.update(self._task, advance=size, total=self.total or None)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        pass
