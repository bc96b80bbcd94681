"""Deciding what a summary replaces, and what it must keep."""

from perdure.core.record import Record


class Summary(Record):
    """Stands in for the front of the transcript, in the prompt only."""

    text: str
    """What the model wrote. Empty when nothing has been summarised, only shortened."""
    through: int
    """The position of the last message that it replaces."""
    made_after: int = 0
    """The position of the newest message when it was made. Later ones were written under it."""
    said: tuple[str, ...] = ()
    """What people wrote in the replaced part, so that no instruction hangs on the summariser."""
    tasks: tuple[str, ...] = ()
    """One line for each task that was live."""
    clip_tokens: int | None = None
    """The most that is sent of any one message up to `made_after`."""

    def render(self) -> str:
        sections = []
        if self.text:
            sections.append(
                "The earlier part of this conversation no longer fits, and is summarised here. "
                f"Carry on from it.\n\n<summary>\n{self.text}\n</summary>"
            )
        if self.said:
            quoted = "\n".join(f"<message>{text}</message>" for text in self.said)
            sections.append(
                "The user wrote these in that part, oldest first. They have been dealt with, "
                f"but any standing instruction in them still holds.\n{quoted}"
            )
        if self.tasks:
            sections.append("Background tasks that were still running:\n" + "\n".join(self.tasks))
        return "\n\n".join(sections)
