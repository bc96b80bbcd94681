"""The tools stand in for a CI service and a package index by writing files."""

from datetime import timedelta

from perdure import Agent, Deferred, ToolContext, tool


@tool(idempotent=True)
def start_ci(context: ToolContext, version: str) -> Deferred:
    """Start the CI run for a version. You are notified when it ends."""
    # A real tool would pass this URL to the CI job, whose last step posts its result there.
    (context.workspace / "ci-callback.txt").write_text(context.callback_url)
    return Deferred(f"CI for {version}", deadline=timedelta(hours=6))


@tool
def publish(context: ToolContext, version: str) -> str:
    """Publish a version. This cannot be undone."""
    with (context.workspace / "published.txt").open("a") as index:
        print(version, file=index)
    return f"{version} is published"


releaser = Agent(
    "releaser",
    instructions="Start CI and end your turn. Publish only once you hear that CI has passed.",
    tools=[start_ci, publish],
)
