"""Execute the manual's examples, and check its links and its reference of columns.

Fenced blocks follow one convention. ``sh`` and ``python`` blocks are executed. A block with a file
name after its language is written to that file. ``bash`` blocks need the reader's own data, so
their ``allelo`` commands are only parsed.
"""

import re
import shlex
from pathlib import Path

import pytest

from allelo.cli import main
from allelo.core.diagnostic_codes import DIAGNOSTIC_CODES

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([ROOT / "README.md", *DOCS.rglob("*.md")])

# The pages of a walkthrough run in order in one directory, so later ones reuse earlier results.
WALKTHROUGHS = {
    "readme": ["README.md"],
    "tutorial": [
        "docs/getting-started/tutorial.md",
        "docs/guides/reusing-clusters.md",
        "docs/guides/comparing.md",
        "docs/guides/quality-control.md",
    ],
    "illumina": ["docs/guides/illumina.md"],
    "gwas": ["docs/guides/gwas.md"],
    "livestock": ["docs/guides/livestock.md"],
    "workflows": ["docs/guides/workflows.md"],
    "affymetrix": [
        "docs/guides/affymetrix.md",
        "docs/guides/blemishes.md",
        "docs/guides/case-control.md",
    ],
    "plates": ["docs/guides/plates.md"],
    "breeding": ["docs/guides/breeding-lab.md"],
    "polyploids": ["docs/guides/polyploids.md"],
    "apex": ["docs/guides/apex.md"],
}

FENCED_BLOCK = re.compile(r"^```(\S*) ?(\S*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read_blocks(page):
    """Return the language, file name and content of each fenced block."""
    return FENCED_BLOCK.findall(page.read_text("utf-8"))


def read_prose(page):
    return FENCED_BLOCK.sub("", page.read_text("utf-8"))


def split_commands(script):
    lines = script.replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def read_anchors(page):
    """Return the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def read_first_column_names(text):
    """Return the names that are set as code in the first column of the tables in ``text``."""
    first_cells = re.findall(r"^\| (.*?) \|", text, re.MULTILINE)
    return re.findall(r"`(\w+)`", " ".join(first_cells))


def read_documented_columns(heading):
    """Return the names in the first column of the table under ``heading`` in the reference."""
    _, _, text = read_prose(DOCS / "reference/columns.md").partition(f"\n## {heading}\n")
    section, _, _ = text.partition("\n## ")
    return set(read_first_column_names(section))


def find_undocumented_columns(directory):
    """Return the undocumented columns of each table of each result in ``directory``."""
    headings = {
        table: f"`{table.name}`"
        for store in directory.glob("*/cohort.vcz")
        for table in store.parent.glob("*.tsv")
        if not table.name.startswith("genotypes.")
    }
    assert headings, f"no result table in {directory}"
    headings |= dict.fromkeys(directory.glob("discordant.tsv"), "Discordant markers")
    undocumented = {}
    for table, heading in headings.items():
        header, _, _ = table.read_text("utf-8").partition("\n")
        if columns := set(header.split("\t")) - read_documented_columns(heading):
            undocumented[table.relative_to(directory)] = columns
    return undocumented


@pytest.mark.parametrize("name", WALKTHROUGHS)
def test_walkthrough_runs_and_writes_only_documented_columns(
    name, run_cli, run_tool, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for page in WALKTHROUGHS[name]:
        for language, file_name, content in read_blocks(ROOT / page):
            if file_name:
                Path(file_name).write_text(content, "utf-8")
            elif language == "python":
                exec(compile(content, page, "exec"), {})
            elif language == "sh":
                for program, *arguments in split_commands(content):
                    if program == "allelo":
                        invocation = run_cli(*arguments)
                        assert invocation.exit_code == 0, invocation.output
                    else:
                        run_tool(program, *arguments)
    assert find_undocumented_columns(tmp_path) == {}


def test_every_page_with_executable_blocks_is_in_a_walkthrough():
    executable_pages = {
        page
        for page in PAGES
        if any(language in ("sh", "python") for language, _, _ in read_blocks(page))
    }
    assert executable_pages == {ROOT / page for pages in WALKTHROUGHS.values() for page in pages}


def test_unexecuted_commands_have_valid_options():
    commands = [
        words
        for page in PAGES
        for language, _, content in read_blocks(page)
        if language == "bash"
        for words in split_commands(content)
        if words[0] == "allelo"
    ]
    assert commands
    for _, name, *arguments in commands:
        main.commands[name].make_context(name, arguments)


def test_command_table_lists_every_command():
    page = read_prose(DOCS / "reference/commands.md")
    assert re.findall(r"^\| `allelo (\S+)`", page, re.MULTILINE) == list(main.commands)


def test_diagnostic_tables_list_every_code_once():
    _, _, tables = read_prose(DOCS / "reference/diagnostics.md").partition("\n## ")
    assert sorted(read_first_column_names(tables)) == sorted(DIAGNOSTIC_CODES)


def test_links_resolve_to_files_and_headings():
    broken_links = []
    for page in {*ROOT.glob("*.md"), *PAGES}:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in read_anchors(target)):
                broken_links.append((page.relative_to(ROOT), path, anchor))
    assert broken_links == []


def test_source_paths_in_developer_pages_exist():
    text = read_prose(DOCS / "architecture.md") + read_prose(ROOT / "CONTRIBUTING.md")
    paths = set(re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", text))
    assert "pipeline/runner.py" in paths
    roots = ROOT, ROOT / "src/allelo"
    assert {path for path in paths if not any((root / path).exists() for root in roots)} == set()
