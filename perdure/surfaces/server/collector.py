"""Python's garbage collector, set for a process that perdure owns and that runs for long."""

import gc


def quieten_collector() -> None:
    """Call it once start-up is over.

    What the imports made lives for ever, and walking it would stall every conversation.
    """
    gc.freeze()
    gc.set_threshold(20_000)
