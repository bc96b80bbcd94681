"""A PDF's text, taken out by a process of its own, since a small file can take hours to parse."""

import io
import json
import signal
import subprocess
import sys


def page_texts(data: bytes, *, pages: int, chars: int, cpu_seconds: float) -> list[str | None]:
    """The first pages, up to whichever limit comes first. None stands for a damaged one."""
    # Limited by CPU time, so that a busy worker reads the same pages as an idle one.
    command = [sys.executable, "-P", __file__, *map(str, (pages, chars, cpu_seconds))]
    printed = subprocess.run(command, input=data, capture_output=True).stdout
    return [json.loads(line) for line in printed.split(b"\n")[:-1]]


def _print_pages(pages: int, chars: int, cpu_seconds: float) -> None:
    from pypdf import PdfReader

    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # Its signal ends the process.
    for page in PdfReader(io.BytesIO(sys.stdin.buffer.read())).pages[:pages]:
        try:
            text = page.extract_text()[:chars]
        except Exception:
            text = None
        print(json.dumps(text), flush=True)
        if (chars := chars - len(text or "")) <= 0:
            return


if __name__ == "__main__":
    _print_pages(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
