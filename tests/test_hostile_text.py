"""What a client writes into a log stays text, wherever it ends up."""

import gzip
import re
from pathlib import Path

from typer.testing import CliRunner

from harvest.balancing.learn import search
from harvest.bandits import vowpal
from harvest.cli.main import app

HOSTILE = "EVIL;}<script>|0:1:1'$x\x1b[2J"


def test_paths_and_arguments_reach_no_config_example_page_or_screen(
    examples, tmp_path, monkeypatch
):
    log = gzip.decompress((examples / "access.log.gz").read_bytes()).decode()
    log = log.replace("/search?", f"/search/{HOSTILE}?").replace(
        "?size=0.", f"?plan={HOSTILE}&size=0."
    )
    monkeypatch.chdir(tmp_path)
    Path("access.log").write_text(log)
    monkeypatch.setattr(search, "REPLAYS", 60)
    learned_from, start = [], vowpal.Workspace

    def watched(arg_list):
        learned_from.append(Path(arg_list[-1]).read_text())
        return start(arg_list=arg_list)

    monkeypatch.setattr(vowpal, "Workspace", watched)
    conf, screen = f"--conf {examples / 'nginx.conf'}", ""
    for line in [
        f"inspect access.log {conf}",
        f"train access.log {conf} --feature arg_plan --out policy.json",
        f"evaluate access.log {conf} --feature arg_plan --policy policy.json --html page.html",
        f"export policy.json {conf} --lua --out h.conf",
        f"timeout access.log {conf}",
    ]:
        screen += CliRunner().invoke(app, ["nginx", *line.split()], catch_exceptions=False).output

    assert "EVIL" in screen and "\x1b" not in screen
    assert "<script>" not in Path("page.html").read_text()
    assert "EVIL" not in Path("h.conf").read_text() + Path("h-lua/start.conf").read_text()
    assert re.fullmatch(r"[-+\d.e:| \n]+", "".join(learned_from))
