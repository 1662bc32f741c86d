"""The background process that ends an exploration where Nginx cannot do so by itself.

It waits, puts the old block back in the include, and reloads Nginx. It leaves early if the
exploration is ended or replaced, and says what it did in the system log.
"""

import signal
import subprocess
import sys
import syslog
import time
from pathlib import Path

import psutil

from harvest.core.errors import HarvestError

SECONDS_BETWEEN_LOOKS = 1
# Linux gives a process's start by the time of boot, which it rounds down to a second.
START_TIME_ERROR = 1.5


def start(include: Path, upstream: str, ends: int, config: Path | None) -> None:
    """Start the process, apart from this one and its terminal."""
    argv = [sys.executable, "-m", __name__, str(include.absolute()), upstream, str(ends)]
    if config:
        argv.append(str(config.absolute()))
    quiet = subprocess.DEVNULL
    subprocess.Popen(argv, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True)


def main(include: str, upstream: str, ends: str, config: str | None = None) -> None:
    """Wait for the end, and then undo the exploration."""
    syslog.openlog("harvest")
    try:
        while time.time() < int(ends):
            if f'"ends":{ends}' not in Path(include).read_text("utf-8", "replace"):
                return
            time.sleep(SECONDS_BETWEEN_LOOKS)
        outcome = _end(Path(include), upstream, int(ends), Path(config) if config else None)
    except (HarvestError, OSError, psutil.Error) as error:
        outcome = f"could not be ended: {error}"
    syslog.syslog(f"The exploration of {upstream} in {include} {outcome}")


def _end(include: Path, upstream: str, ends: int, config: Path | None) -> str:
    # These are imported late, so that the process stays small while it waits.
    from harvest.balancing.deploy.change import changing
    from harvest.balancing.deploy.control import end_exploration
    from harvest.balancing.log.nginx_config import read_config

    with changing(include, read_config(config) if config else None) as change:
        exploration = change.include.history.exploring.get(upstream)
        if not exploration or exploration.ends != ends:
            return "had already ended."
        surroundings = change.surroundings
        master = None
        if surroundings.reads(include):
            master = _master_running(surroundings.pid_file(), surroundings.config.files)
        end_exploration(change, upstream)
    if master is None:
        return "will end when Nginx is next reloaded."
    master.send_signal(signal.SIGHUP)
    return "has ended, and Nginx was reloaded."


def _master_running(pid_file: Path | None, files: list[Path]) -> psutil.Process | None:
    """Return Nginx's master if it runs these very files, so that a reload applies no draft."""
    try:
        master = psutil.Process(int(pid_file.read_text())) if pid_file else None
        if not master or not " ".join(master.cmdline()).startswith("nginx: master"):
            return None
        titles = {worker: " ".join(worker.cmdline()) for worker in master.children()}
        starts = [
            worker.create_time() for worker in titles if "shutting down" not in titles[worker]
        ]
        last_edit = max(file.stat().st_mtime for file in files)
    except (OSError, ValueError, psutil.Error):
        return None
    return master if starts and last_edit <= min(starts) + START_TIME_ERROR else None


if __name__ == "__main__":
    main(*sys.argv[1:])
