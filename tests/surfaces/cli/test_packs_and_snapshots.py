import json
import shutil

import pytest

from tests.support.packs import EXAMPLE

pytestmark = pytest.mark.slow


async def test_a_pack_is_built_signed_and_verified_with_no_server(fresh):
    shutil.copytree(EXAMPLE, fresh.folder / "pack")
    built = await fresh("pack", "build", "pack")
    archive = "code-review.mobpack"
    assert (await fresh("pack", "verify", archive)).code == 1
    inside = await fresh("pack", "sign", "pack", "--key", "pack/key", "--new-key")
    assert "would be shipped with the pack" in inside.err

    key = (await fresh("pack", "sign", archive, "--key", "release.key", "--new-key")).out.strip()
    unknown = await fresh("pack", "verify", archive)
    assert (unknown.code, "its key is not trusted" in unknown.err) == (1, True)
    assert (await fresh("pack", "verify", archive, "--public-key", key))[:2] == (0, built.out)
    (fresh.folder / "perdure.toml").write_text(f'[trusted_signers]\nci = "{key}"')
    assert "not trusted yet" in (await fresh("pack", "verify", archive)).err
    assert (await fresh("pack", "verify", archive, "--trust")).code == 0

    facts = json.loads((await fresh("pack", "inspect", archive, "--json")).out)
    assert (facts["digest"], facts["public_key"]) == (built.out.strip(), key)
    assert "max_tokens = 1,000,000" in (await fresh("pack", "inspect", "pack")).out
    assert (await fresh("pack", "verify", archive, "--public-key", "release.key")).code == 2

    (fresh.folder / "pack/release.pub").write_text(key)
    assert (await fresh("pack", "build", "pack", "-o", "new/folder/a.mobpack")).code == 0
    shutil.copy(fresh.folder / "release.key", fresh.folder / "pack")
    leaking = await fresh("pack", "build", "pack")
    assert leaking.code == 2 and "release.key" in leaking.err and "private key" in leaking.err


async def test_a_conversation_from_a_pack_is_exported_imported_and_forked(cli, perdure, model):
    answer = "Café \U0001f600 \x1b[31m \x7f \u202e"
    model.script(answer)
    assert (await cli("run", "Review", "-c", "first", "--pack", str(EXAMPLE))).code == 0
    exported = await cli("export", "first")
    assert exported.out.isascii()
    assert (await cli("import", "-", "--id", "piped", stdin=exported.out.encode())).out == "piped\n"
    assert (await perdure.conversation("piped").messages())[-1].text == answer

    await cli("export", "first", "-o", "first.json")
    assert (perdure.folder / "first.json").stat().st_mode & 0o077 == 0
    copy = (await cli("import", "first.json")).out.strip()
    question = (await perdure.conversation(copy).messages())[0]
    assert (await cli("fork", copy, "--id", "again", "--at", question.id)).out == "again\n"
    assert await perdure.conversation("again").messages() == [question]
    refused = await cli("import", "perdure.toml")
    assert (refused.code, "not valid JSON" in refused.err) == (2, True)
