async def test_conversations_page_newest_first_and_search_takes_its_text_literally(perdure):
    titles = {"a": "100% done", "b": "100 done", "c": "x_y", "d": "xzy'); --"}
    for name, title in titles.items():
        await perdure.conversation(name, title=title).create()

    async def ids(**query):
        page = await perdure.client.conversations(**query)
        return [status.id for status in page.conversations], page.next

    first, after = await ids(limit=3)
    assert (first, await ids(limit=3, after=after)) == (["d", "c", "b"], (["a"], None))
    assert await ids(search="0% D") == (["a"], None)
    assert await ids(search="x_y") == (["c"], None)
    assert await ids(search="'); --") == (["d"], None)
    assert await ids(state="running") == ([], None)


async def test_messages_page_forwards_from_the_start_and_backwards_from_the_end(perdure, model):
    model.script("2", "4")
    conversation = perdure.conversation()
    await conversation.ask("1")
    await conversation.ask("3")

    async def texts(**query):
        page = await conversation.message_page(limit=3, **query)
        return [message.text for message in page.messages], page.next

    forwards, after = await texts()
    backwards, before = await texts(before="end")
    assert (forwards, await texts(after=after)) == (["1", "2", "3"], (["4"], None))
    assert (backwards, await texts(before=before)) == (["2", "3", "4"], (["1"], None))
