"""Every link in the manual, and every page that a source file names, leads somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose_of(page):
    return re.sub(r"^(`{3,}).*?^\1$", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)) if "://" not in link]


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_lead_somewhere(page):
    assert [link for link in links_of(page) if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    assert {page.relative_to(ROOT).as_posix() for page in PAGES[1:]} <= set(links_of(PAGES[0]))


def test_the_paths_that_contributors_are_sent_to_exist():
    paths = re.findall(r"`(\w+/[\w/*]*(?:\.py)?)`", (ROOT / "docs/contributing.md").read_text("utf-8"))
    assert paths
    assert [path for path in paths if not [*ROOT.glob(path), *ROOT.glob(f"proxy/trimtab/{path}")]] == []


def test_pages_that_shipped_files_name_exist():
    files = [*ROOT.glob("proxy/**/*.py"), *ROOT.glob("deploy/**/*.y*ml"), *ROOT.glob("policies/**/*.yaml")]
    named = {name for file in files for name in re.findall(r"\bdocs/[\w-]+\.md", file.read_text("utf-8"))}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
