"""A small project to record, and a way to replay against an edited copy of it."""

from contextlib import aclosing

from perdure.agents.catalog import Catalog
from perdure.replay.recording import parse_recording
from perdure.replay.replayer import Replayer
from perdure.settings.loading import load_settings

TOOLS = '''
import datetime, uuid
from perdure import Agent, ToolContext, tool

@tool(risk="read")
def find_order(context: ToolContext, order_id: str) -> str:
    """Look an order up."""
    with (context.workspace / "lookups").open("a") as file:
        file.write("x")
    now = datetime.datetime.now().isoformat()
    return f"{order_id} has shipped ({uuid.uuid4()}, {now}, {context.workspace}/labels)"

@tool(risk="write")
def refund(order_id: str) -> str:
    """Refund an order."""
    return "refunded"

support = Agent("support", instructions="Be brief.", tools=[find_order, refund, "bash"])
'''


def copy_of_shop(folder, *edit, settings=""):
    folder.mkdir(exist_ok=True)
    assert not edit or edit[0] in TOOLS
    (folder / "shop.py").write_text(TOOLS.replace(*edit) if edit else TOOLS)
    (folder / "perdure.toml").write_text(f'tool_modules = ["shop.py"]\n{settings}')
    return folder


async def replay_in(folder, data, **options):
    """With no key, no model and no server in the environment."""
    settings = load_settings(folder, {"PERDURE_HOME": str(folder.parent / "other-home")})
    async with aclosing(Catalog.load(settings)) as catalog:
        return await Replayer(settings, catalog, **options).replay(parse_recording(data, "it"))
