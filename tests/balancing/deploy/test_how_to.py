"""The commands of the manual's page on deploying, in their order, on a real Nginx."""

import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from harvest.balancing.policy import catalogue
from harvest.cli.main import app

PAGE = Path(__file__).parents[3] / "docs/how-to/deploy-to-nginx.md"


def test_each_command_works_and_nginx_serves_after_it(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    weights = dict.fromkeys([site.a, site.b, site.c], 1.0)
    Path("policy.json").write_text(catalogue.peak_ewma(weights).text())
    Path("better.json").write_text(catalogue.least_time(weights).text())
    site.configure().start_stock()

    # What follows this heading needs a long log.
    text = PAGE.read_text().partition("## Keep learning")[0]
    text = text.replace("/etc/nginx/harvest.conf", site.include.name).replace("/etc/nginx/", "")
    lines = re.findall(r"^ *harvest (nginx .*)", text, re.MULTILINE)
    assert len(lines) >= 6
    for line in lines:
        done = CliRunner().invoke(app, shlex.split(line, comments=True), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        site.use_include().check()
        site.reload()
        assert site.ask().ok
    site.deploy(rollback=True)
