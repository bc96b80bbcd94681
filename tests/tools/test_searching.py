import asyncio
import os
import shutil
import subprocess

import pytest

from perdure.tools import searching, tree
from perdure.tools.protocol import ToolError


async def listed(bench, **arguments):
    return (await bench.text("list_files", **arguments)).split("\n")


async def test_a_listing_shows_the_tree_and_does_not_follow_links(bench):
    bench.write("src/a.py")
    bench.write(".git/config")
    (bench.workspace / "up").symlink_to("..")

    assert await listed(bench) == ["src/", "src/a.py", "up"]


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ({"pattern": "*.py"}, ["a.py", "src/b.py", "src/deep/c.py"]),
        ({"pattern": "**/*.py", "path": "src"}, ["src/b.py", "src/deep/c.py"]),
        ({"pattern": "./src/*.{py,md}"}, ["src/b.py", "src/d.md"]),
        ({"pattern": "src/**/*.md", "path": "src"}, ["src/d.md"]),
        ({"pattern": "*.rs"}, ["No files found."]),
    ],
)
async def test_a_glob_picks_files(bench, arguments, found):
    for name in ("a.py", "src/b.py", "src/deep/c.py", "src/d.md"):
        bench.write(name)

    assert await listed(bench, **arguments) == found


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_the_files_listed_are_those_that_git_sees(bench):
    rules = "\ufeff*.log\r\n!keep.log\r\n/top\r\nbuild/\r\nout/**\r\n!out/keep\r\n!src/\r\n[\r\n"
    bench.write(".gitignore", rules + "a/**/z\r\nonly/*\r\n!only/this\r\n\\#x\r\n")
    bench.write("src/.gitignore", "!b.log\n*.tmp\n")
    bench.write("all/.gitignore", "*\n!*/\n!*.c\n")
    for name in (
        *["a.log", "keep.log", "top", "src/top", "build/x", "src/build", "out/x", "out/keep"],
        *["src/a.log", "src/b.log", "src/c.tmp", "c.tmp", "a/b/c/z", "a/z", "z", "only/this/f"],
        *["only/that/f", "#x", "all/d/e.c", "all/d/e.h", "local", "build/keep.log"],
    ):
        bench.write(name)
    git = {"cwd": bench.workspace, "env": {"PATH": os.environ["PATH"]}, "text": True}
    subprocess.check_output(["git", "init", "-q"], **git)
    bench.write(".git/info/exclude", "local\n")
    seen = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], **git).split()

    assert [name for name in await listed(bench) if not name.endswith("/")] == sorted(seen)
    assert await listed(bench, path="src") == [name for name in seen if name.startswith("src/")]
    assert await listed(bench, path="build") == ["build/keep.log", "build/x"]


async def test_a_listing_that_is_cut_short_keeps_the_top_of_the_tree(bench, monkeypatch):
    for number in range(searching.LISTED_ENTRIES):
        bench.write(f"a/{number}")
    bench.write("z.txt")

    lines = await listed(bench)
    monkeypatch.setattr(tree, "WALK_ENTRIES", 50)

    assert "z.txt" in lines and lines[-1].startswith("[Stopped at 1000 results")
    assert "Stopped after looking at" in await bench.text("grep", pattern="a")


async def test_grep_gives_path_line_and_text_and_skips_what_is_not_text(bench):
    bench.write("a.py", "one\n" * 40_000 + "Needle two\nneedle needle")
    bench.write("b.md", "needle\n")
    bench.write("binary", b"needle\0")
    bench.write("ignored", "needle")
    bench.write(".gitignore", "ignored")
    os.mkfifo(bench.workspace / "pipe")
    (bench.root / "outside").write_text("needle")
    (bench.workspace / "link").symlink_to("../outside")

    assert await bench.text("grep", pattern="needle") == "a.py:40002:needle needle\nb.md:1:needle"
    assert await bench.text("grep", pattern="(?i)needle t", glob="*.py") == "a.py:40001:Needle two"
    assert await bench.text("grep", pattern=r"two\s+needle") == "No matches."


async def test_grep_stops_at_its_limit_and_says_so(bench):
    bench.write("a", "match\n" * 1000)

    lines = (await bench.text("grep", pattern="match")).split("\n")

    assert len(lines) == searching.MATCHES + 1 and "there are more" in lines[-1]


async def test_a_catastrophic_pattern_ends_and_never_holds_up_the_worker(bench, monkeypatch):
    monkeypatch.setattr(searching, "SEARCH_SECONDS", 0.3)
    bench.write("a", "a" * 200 + "!")

    search, turns = asyncio.create_task(bench.text("grep", pattern=r"^(a|aa|a?)+\1$")), 0
    while not search.done():
        await asyncio.sleep(0.001)
        turns += 1

    assert "Stopped after 0.3 s" in search.result() and turns > 5


async def test_a_glob_that_would_backtrack_for_hours_does_not(bench):
    glob = "*a" * 20 + "*[bc]"
    bench.write("a" * 200)
    bench.write(".gitignore", glob)

    assert await listed(bench, pattern=glob) == ["No files found."]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"pattern": "f("}, "not a valid regular expression"),
        ({"pattern": "(" * 900 + ")" * 900}, "not a valid regular expression"),
        ({"pattern": "((a{999}){999}){999}"}, "counted repeats"),
        ({"pattern": "a", "glob": "{a,b}" * 30}, "Use fewer"),
        ({"pattern": "a", "path": "missing"}, "does not exist"),
    ],
)
async def test_a_bad_search_is_explained(bench, arguments, advice):
    with pytest.raises(ToolError, match=advice):
        await bench.run("grep", **arguments)
