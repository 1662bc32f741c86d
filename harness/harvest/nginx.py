"""The API for Nginx access logs: `harvest.nginx.inspect` and `evaluate`."""

from pathlib import Path

from harvest.estimators.inspection import Inspection, inspect_log
from harvest.logs.nginx import Logs, read_access_log
from harvest.progress import task


def inspect(
    logs: Logs, *, conf: str | Path | None = None, log_format: str | None = None
) -> Inspection:
    """Describe each upstream group and server, and say what the logs can and cannot answer."""
    with task("Reading"):
        return inspect_log(read_access_log(logs, conf, log_format))
