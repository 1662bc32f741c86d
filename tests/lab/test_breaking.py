"""Runs whose parts are killed, whose disk fills, or that have company."""

import json
import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest


def launch(command, out, *arguments, within=()):
    arguments = [
        *within,
        command.path,
        "run",
        *arguments,
        "--quick",
        "--runtime",
        "native",
        "--out",
        out,
    ]
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def start(command, out, *arguments):
    """Returns once load is flowing, with every process that the run has."""
    run, deadline = launch(command, out, *arguments), time.monotonic() + 150
    while not list(out.glob("runs/**/progress")):
        assert run.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)
    return run, psutil.Process(run.pid).children(recursive=True)


def assert_all_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    deadline = time.monotonic() + 15
    while left := [process for process in processes if not is_gone(process)]:
        assert time.monotonic() < deadline, left
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("arguments", "victim", "message"),
    [
        (["table2"], "nginx: master", "nginx was killed by signal 9"),
        (["table2"], "server.py", "backends was killed by signal 9"),
        (["table2"], "-m locust", "locust was killed by signal 9"),
        (["table2", "--load-workers=2"], "-m locust", "A Locust worker went away"),
        (["table2"], "nginx.sock", "The nginx service went away"),
        (["table3"], "redis-server", "redis was killed by signal 9"),
    ],
)
def test_a_part_that_dies_ends_the_run_with_one_message(
    command, tmp_path, arguments, victim, message
):
    run, children = start(command, tmp_path, *arguments)
    [child for child in children if victim in " ".join(child.cmdline())][-1].kill()
    said = run.communicate(timeout=60)[1]
    assert (run.returncode, said.count("harvest:")) == (1, 1), said
    assert message in said
    assert_all_gone(children)
    (manifest,) = tmp_path.glob("runs/*/run.json")
    assert message in json.loads(manifest.read_text())["error"]
    assert not (tmp_path / arguments[0]).exists()


@pytest.mark.timed
@pytest.mark.parametrize(
    ("how", "status", "cause"),
    [(signal.SIGINT, 130, "interrupted"), (signal.SIGKILL, -9, "killed")],
)
def test_a_stopped_harness_leaves_no_process_and_keeps_what_finished(
    command, tmp_path, how, status, cause
):
    run, children = start(command, tmp_path, "machine-health", "table2")
    run.send_signal(how)
    assert "Traceback" not in run.communicate(timeout=30)[1]
    assert run.returncode == status
    assert_all_gone(children)
    folder = tmp_path / "machine-health/latest"
    assert list(json.loads((folder / "summary.json").read_text())) == ["machine-health"]
    assert f"table2 did not finish. The run was {cause}" in (folder / "report.html").read_text()
    assert not (tmp_path / "table2").exists()


@pytest.mark.timed
def test_a_full_disk_fails_the_run_and_keeps_what_finished(command, tmp_path):
    """The small disk is mounted where only this run can see it."""
    private = ["unshare", "--mount", *["--map-root-user"] * bool(os.getuid())]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("This user may not mount a small disk.")
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=3m none "$0/disk"; "$@"; status=$?; cp -a "$0/disk" "$0/kept"; exit $status'
    within = [*private, "sh", "-c", script, tmp_path]
    run = launch(command, tmp_path / "disk", "machine-health", "table3", within=within)
    said = run.communicate(timeout=120)[1]
    assert (run.returncode, "Traceback" in said) == (1, False), said
    assert "is full" in said
    shown = command("report", tmp_path / "kept/machine-health/latest")
    assert shown.returncode == 0
    assert "table3 did not finish" in shown.stderr


@pytest.mark.timed
def test_two_runs_at_once_do_not_collide(command, tmp_path):
    runs = [launch(command, tmp_path, "staleness") for _ in range(2)]
    said = [run.communicate(timeout=120)[1] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], said
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 2
