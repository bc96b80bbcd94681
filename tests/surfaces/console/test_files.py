import re
from pathlib import Path

import httpx2

from perdure.surfaces.console import files

STATIC = Path(files.__file__).with_name("static")


async def test_the_page_is_served_under_a_policy_that_names_no_other_source(perdure):
    async with httpx2.AsyncClient(base_url=perdure.url, trust_env=False, timeout=60) as http:
        page = await http.get("/")
        rules = [rule.split() for rule in page.headers["content-security-policy"].split("; ")]
        sources = {source for name, *allowed in rules if "-src" in name for source in allowed}
        assert sources == {"'none'", "'self'", "blob:"}
        assert ["frame-ancestors", "'none'"] in rules

        script = await http.get("/console/main.js")
        assert script.headers["content-type"].startswith("text/javascript")
        again = await http.get(
            "/console/main.js", headers={"if-none-match": script.headers["etag"]}
        )
        assert again.status_code == 304
        for name in ("nothing.js", "..%2Ffiles.py", "%00", ""):
            assert (await http.get(f"/console/{name}")).status_code == 404


def test_every_import_is_a_file_in_the_package():
    imports = [
        (script.parent / name).resolve()
        for script in STATIC.rglob("*.js")
        for name in re.findall(r'^import[^;]*?from ?"(.+?)"', script.read_text(), re.MULTILINE)
    ]
    assert set(imports) == {path.resolve() for path in STATIC.rglob("*.js")} - {STATIC / "main.js"}
