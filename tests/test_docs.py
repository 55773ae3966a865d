"""What the README, the docs and `--help` show is run, at small sizes, and their links are followed.

A block with `title="NAME"` is a file that the page's commands use.
"""

import json
import re
import shlex
import shutil
import tomllib
from contextlib import chdir
from functools import cache
from itertools import product
from typing import NamedTuple

import pytest
import yaml
from markdown_it import MarkdownIt
from typer.core import TyperGroup
from typer.main import get_command
from typer.testing import CliRunner

import reference
from jsim import __version__
from jsim.cli import app
from jsim.config.commands import RunOptions
from jsim.config.experiments import (
    CheckOptions,
    CompareOptions,
    PlotOptions,
    SearchOptions,
    StudyOptions,
    SweepOptions,
)
from jsim.config.harness import GpuCheckOptions
from jsim.config.inputs import TraceOptions
from jsim.config.size import SizeOptions
from reference.cli import all_commands
from tests import ROOT
from tests.benchmark_files import detailed

CONTENTS = "docs/README.md"
PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md")),
]
BY_HAND = [page for page in PAGES if not (ROOT / page).is_relative_to(reference.FOLDER)]
TUTORIALS = [page for page in PAGES if page.startswith("docs/tutorials/")]

CANNOT_RUN = {
    r"^pip install|check_install|offline_gpu|venv host|^host/bin|dev\.py test": "installs packages",
    r"write_reference|mkdocs ": "works on the checkout",
    r"^python3? benchmarks/": "is a measurement, which takes minutes",
    r"^jsim gpu (?!.*--device cpu)\w|--gpu mine/": "needs a GPU",
    r"--dataset|--tokenizer|chats\.jsonl|--data ": "needs a download",
    r"dask_jobqueue": "needs a cluster",
}
SMALL = {
    RunOptions: {"num_requests": 8, "num_warmups": None},
    CompareOptions: {"num_requests": 4},
    TraceOptions: {"num_requests": 8},
    SweepOptions: {"num_requests": 4, "seeds": 1, "jobs": 1},
    SearchOptions: {"num_requests": 200, "jobs": 1},
    SizeOptions: {"num_requests": 8, "jobs": 1},
    StudyOptions: {"quick": True},
    CheckOptions: {"cases": 1},
    PlotOptions: {"format": ["svg"], "columns": 1},
    GpuCheckOptions: {"model": ["tiny-gemma-2"], "alloc": ["jenga"]},
}
USERS_FILES = {
    "config.json": """{"model_type": "mistral", "num_hidden_layers": 32, "hidden_size": 4096,
        "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 32000,
        "max_position_embeddings": 32768, "sliding_window": 4096}""",
    "trace.csv": "arrival_s,input_len,output_len\n" + "".join(f"{n},8000,4\n" for n in range(100)),
    **dict.fromkeys(("result.json", "light.json", "heavy.json"), json.dumps(detailed())),
    "launch.sh": "vllm serve llama-3.1-8b",
    "log.csv": "When,Prompt,Reply\n0,100,5\n250,300,8\n",
    "conversation_trace.jsonl": (
        '{"timestamp": 0, "input_length": 600, "output_length": 9, "hash_ids": [0, 1]}\n'
        '{"timestamp": 900, "input_length": 700, "output_length": 4, "hash_ids": [0, 2]}\n'
    ),
    "timings/elementwise.csv": "bytes,latency_us\n"
    + "".join(f"{4**n},{3 + 4**n / 1e6}\n" for n in range(5, 15)),
}


class Block(NamedTuple):
    kind: str
    """`sh` for one command, `python`, or the name of a file."""
    text: str

    @property
    def obstacle(self):
        return next((why for pattern, why in CANNOT_RUN.items() if re.search(pattern, self.text)), None)

    @property
    def words(self):
        return shlex.split(self.text.replace("python3 dev.py", "jsim"), comments=True)


@cache
def tokens_of(page):
    return MarkdownIt("js-default").parse((ROOT / page).read_text(encoding="utf-8"))


def blocks_of(page):
    if page == "--help":
        shown = {line: None for command in all_commands().values() for line in command.epilog.splitlines()}
        return [Block("sh", line) for line in shown]
    blocks = []
    for fence in (token for token in tokens_of(page) if token.type == "fence"):
        if fence.info == "sh":
            blocks += [Block("sh", line) for line in fence.content.replace("\\\n", "").splitlines() if line]
        elif fence.info == "python":
            blocks.append(Block("python", fence.content))
        elif title := re.search(r'title="(.+)"', fence.info):
            blocks.append(Block(title[1], fence.content))
    return blocks


SHOWN = {page: blocks for page in (*BY_HAND, "--help") if (blocks := blocks_of(page))}


class Home:
    """A folder that has what a clone has, and in which blocks are followed."""

    def __init__(self, folder):
        self.folder, self._commands_run = folder, set()
        shutil.copytree(ROOT / "examples", folder / "examples")
        shutil.copytree(ROOT / "benchmarks/data", folder / "benchmarks/data")

    def write(self, name, text):
        path = self.folder / name
        if path.exists():
            self._commands_run.clear()  # they may have read the earlier text
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

    def run(self, block):
        """Once, however many pages show the command."""
        assert block.words[0] == "jsim", f"{block.text}: say in CANNOT_RUN why it is not run"
        if tuple(block.words) not in self._commands_run:
            result = CliRunner().invoke(app, block.words[1:])
            assert result.exit_code == 0, f"{block.text}\n{result.stderr}{result.exception}"
            assert result.stdout
            self._commands_run.add(tuple(block.words))

    def follow(self, page):
        names = {}
        with chdir(self.folder):
            for block in (block for block in SHOWN[page] if not block.obstacle):
                if block.kind == "python":
                    exec(compile(block.text, page, "exec"), names)
                elif block.kind == "sh":
                    self.run(block)
                else:
                    self.write(block.kind, block.text)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One for all pages, as a user has. So no page may trip over what another wrote."""
    home = Home(tmp_path_factory.mktemp("home"))
    for name, text in USERS_FILES.items():
        home.write(name, text)
    home.write("mine.py", (ROOT / "examples/partitions.py").read_text())
    return home


@pytest.fixture
def small(monkeypatch):
    """Options are checked as they are written, and then replaced."""

    def shrinking(check, values):
        def check_and_shrink(options, **given):
            check(options, **given)
            vars(options).update(values)

        return check_and_shrink

    for options, values in SMALL.items():
        monkeypatch.setattr(options, "__init__", shrinking(options.__init__, values))
    # However few requests are measured, a rate keeps hundreds of conversations under way, and warms each up.
    monkeypatch.setattr("jsim.sim.stream_clients.WARMUP_TURNS", 0)


@pytest.mark.usefixtures("small", "unrendered")
@pytest.mark.parametrize(
    "page",
    [page for page in SHOWN if page not in TUTORIALS and not all(each.obstacle for each in SHOWN[page])],
)
def test_a_page_can_be_followed(page, home):
    home.follow(page)


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize("page", TUTORIALS)
def test_a_tutorial_needs_nothing_but_a_clone(page, tmp_path):
    assert not any(block.obstacle for block in SHOWN[page])
    Home(tmp_path).follow(page)


@pytest.mark.parametrize(
    "block",
    dict.fromkeys(block for blocks in SHOWN.values() for block in blocks if block.obstacle),
    ids=lambda block: block.text[:50],
)
def test_what_cannot_run_here_is_well_formed(block):
    if block.kind == "python":
        compile(block.text, "docs", "exec")
    elif block.text.startswith("jsim"):
        command, words = get_command(app), block.words[1:]
        while isinstance(command, TyperGroup):
            command = command.get_command(None, words.pop(0))
        assert not command.make_context("jsim", words).args
    elif block.text.startswith("pip"):
        declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert set(re.findall(r"[\[,](\w+)", block.words[2])) <= declared.keys()
    else:
        named = re.findall(r"[\w/]+\.(?:py|txt)\b", block.text)
        assert all((ROOT / name.replace("bundle/", "scripts/")).exists() for name in named)
    pytest.skip(f"a documented command {block.obstacle}")


def test_the_readme_shows_what_its_first_example_prints():
    command = SHOWN["README.md"][0].words[1:]
    shown = next(
        token.content for token in tokens_of("README.md") if token.type == "fence" and not token.info
    )
    printed = CliRunner().invoke(app, command, env={"COLUMNS": "80"}).stdout
    assert [line.rstrip() for line in printed.splitlines()] == shown.splitlines()


@cache
def anchors_of(page):
    """As GitHub makes them."""
    tokens = tokens_of(page)
    headings = (tokens[n + 1].content for n, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each link and image, but for those to the web."""
    for token, attribute in product(tokens_of(page), ("href", "src")):
        for link in (child.attrs[attribute] for child in token.children or () if attribute in child.attrs):
            path, _, anchor = link.partition("#")
            if "://" not in link:
                yield ((ROOT / page).parent / path if path else ROOT / page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_anchors_and_images_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert not broken


def pages_in(navigation):
    for entry in navigation:
        (target,) = entry.values()
        yield from pages_in(target) if isinstance(target, list) else [ROOT / target]


def test_the_navigation_and_the_contents_have_every_page_in_one_order():
    navigation = list(pages_in(yaml.safe_load((ROOT / "mkdocs.yml").read_text(encoding="utf-8"))["nav"]))
    assert navigation == [path for path, _ in links_of(CONTENTS)]
    assert {ROOT / page for page in PAGES if page != CONTENTS} <= set(navigation)


def test_every_file_is_linked():
    linked = {path for page in PAGES for path, _ in links_of(page)}
    assert set(ROOT.glob("docs/**/*.*")) <= linked | {ROOT / CONTENTS}


def test_the_citation_is_of_this_release():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))["version"] == __version__


def test_the_reference_is_what_the_code_gives():
    written = {path: path.read_text(encoding="utf-8") for path in reference.FOLDER.iterdir()}
    assert written == reference.pages(), f"docs/reference is stale. Run: {reference.COMMAND}"
