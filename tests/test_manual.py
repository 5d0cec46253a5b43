"""The manual's examples run, its links lead somewhere, and it names every setting."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from driftwell.generators import open_source
from driftwell.models import LEARNERS, HoeffdingTree
from driftwell.pipeline.cli.main import cli
from driftwell.pipeline.engine.routes import Route
from driftwell.pipeline.settings import Settings, load_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These run until they are stopped, and have tests of their own.
ENDLESS = {"worker", "tail", "forward", "demo", "broker"}


def examples(language):
    found = {page: re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M) for page in PAGES}
    return [pytest.param(blocks, id=str(page.relative_to(ROOT))) for page, blocks in found.items() if blocks]


@pytest.fixture(autouse=True)
def readers_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"t{row},s{row % 3},hello,{row * 37 % 100},{row * 37 % 100 > 60}" for row in range(400)]
    for name in "rows.csv", "history.csv", "payments.csv":
        Path(name).write_text("\n".join(["txn,shop,note,amount,verdict", *rows]))
    Path("day.jsonl").write_text(
        "".join(f'{{"x": [{at}], "y": {at % 2}, "timestamp": {at + 1}000000}}\n' for at in range(99))
    )
    timed = [f"t{row},{1_700_000_000 + 3600 * row},{row % 9},{['ok', 'fraud'][row % 9 == 0]}" for row in range(900)]
    Path("timed.csv").write_text("\n".join(["id,time,amount,label", *timed]))
    Path("chargebacks.csv").write_text(
        "id,time\n" + "".join(f"t{row},{1_700_090_000 + 3600 * row}\n" for row in range(0, 900, 9))
    )
    Path("fraud.toml").write_text('hold_seconds = 691200\n[[routes]]\nlabel_on_expiry = "ok"\npositive = "fraud"')
    Path("driftwell.toml").write_text("metrics_every = 100")
    for name in "nl.model", "history.model":
        HoeffdingTree().partial_fit([{"amount": 1}], ["ok"]).save(name)


@pytest.mark.slow
@pytest.mark.parametrize("blocks", examples("python"))
def test_the_python_examples_run(blocks):
    Path("example.py").write_text("\n".join(blocks))
    subprocess.run([sys.executable, "example.py"], check=True)


@pytest.mark.parametrize("blocks", examples("toml"))
def test_the_toml_examples_load(blocks):
    for block in blocks:
        (file := Path("example.toml")).write_text(block)
        if "family" in tomllib.loads(block):
            assert open_source(str(file)).rows
        else:
            assert load_settings(file).policy.learners


@pytest.mark.parametrize("blocks", examples("sh"))
def test_the_commands_run(blocks, new_app):
    lines = [shlex.split(line, comments=True) for line in "".join(blocks).replace("\\\n", " ").splitlines()]
    with new_app(learner="auto") as app:
        app.send([b'{"x": {"amount": 1}, "y": "ok"}'])
        for command, *arguments in (words[1:] for words in lines if words[:1] == ["driftwell"]):
            if (command in ENDLESS and "--check" not in arguments) or any("*" in word for word in arguments):
                get_command(cli).commands[command].make_context(command, arguments)
            else:
                result = app.run(command, *arguments)
                assert result.returncode == 0, result


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def read_table_entries(*page_names):
    """The names in code spans in the first column of the tables of these pages."""
    text = "".join((ROOT / "docs" / f"{name}.md").read_text() for name in page_names)
    first_cells = re.findall(r"^\|([^|]*)\|", text, re.M)
    return set(re.findall(r"`(\w+)`", " ".join(first_cells)))


def test_every_setting_has_a_row_in_a_table_of_settings():
    names = Settings.model_fields.keys() - {"avro"}  # it follows from `schema_registry`
    assert names - read_table_entries("settings", "security", "monitoring") == set()
    route_names = {field.alias or name for name, field in Route.model_fields.items()}
    assert route_names - read_table_entries("routes") == set()


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_parameter_is_described_on_its_learners_page(learner):
    page_name = learner if learner in ("auto", "cdcms", "droplets") else "baselines"
    page = (ROOT / "docs" / f"{page_name}.md").read_text()
    names = read_table_entries(page_name) | {"max_bytes"}  # `learners.md` gives that one for all
    if page_name == "baselines":
        title = {"htnb": "What they share", "dp": "Diversity Pool"}.get(learner, LEARNERS[learner].__name__)
        sections = [text for text in page.split("\n## ") if text.startswith((f"{title}\n", "What they share\n"))]
        names = set(re.findall(r"`(\w+)`", "".join(sections)))
    assert LEARNERS[learner]().get_params().keys() - names == set()
