from perdure.service import timelines
from perdure.testing import call


async def test_the_timeline_pages_through_turns_from_the_newest(perdure, model, http, monkeypatch):
    monkeypatch.setattr(timelines, "_EVENTS_PER_READ", 4)
    model.script("One", call("list_files"), "Two", "Three")
    for text in "abc":
        await perdure.conversation().ask(text)

    path = "/v1/conversations/test/timeline"
    latest = (await http.get(path, params={"limit": 2})).json()
    earlier = (await http.get(path, params={"limit": 1, "before": latest["next"]})).json()
    assert [turn["turn"] for turn in latest["turns"] + earlier["turns"]] == [3, 2, 1]
    assert earlier["next"] is None
    second = latest["turns"][1]
    assert [span["kind"] for span in second["spans"]] == ["model", "tool", "model"]
    assert min(second["totals"][kind] for kind in ("model", "tool", "runtime")) > 0

    assert (await http.get(path, params={"before": "soon"})).status_code == 400
    assert (await http.get("/v1/conversations/other/timeline")).status_code == 404
