from perdure.core.recent import Recent


async def test_the_one_that_has_gone_unused_longest_is_made_again():
    made = []

    async def make(key):
        made.append(key)
        return key.upper()

    recent = Recent(2, make)

    assert [await recent.get(key) for key in "abacab"] == list("ABACAB")
    assert made == list("abcb")
