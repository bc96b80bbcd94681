"""The people and programs that talk to conversations over HTTP, noting what was accepted."""

import asyncio
import random
import time
from dataclasses import dataclass, field

import httpx2

from tests.faults.agent import ENDLESS
from tests.faults.stage import IDLE_SECONDS


class Stuck(Exception):
    pass


@dataclass
class Account:
    """A user's side of one conversation. It lists only what the API answered with 202."""

    id: str
    inputs: list = field(default_factory=list)
    """Each one's mark, and whether it may wait for the next turn."""
    decisions: dict = field(default_factory=dict)
    answers: dict = field(default_factory=dict)
    cancelled: set = field(default_factory=set)
    interrupts: int = 0
    surprises: list = field(default_factory=list)
    stuck: str | None = None


class User:
    def __init__(self, http, urls, seed, conversation_id, patience):
        self.account = Account(conversation_id)
        self._http, self._urls, self._patience = http, urls, patience
        self._dice = random.Random(f"{seed}/{conversation_id}")
        self._path = f"/v1/conversations/{conversation_id}"
        self._sent = []

    async def converse(self):
        try:
            await self._converse()
        except Stuck as stuck:
            self.account.stuck = str(stuck)

    async def _converse(self):
        dice = self._dice
        definition = {
            "id": self.account.id,
            "mode": dice.choice(["auto", "ask"]),
            "model": dice.choice(["chat:scripted", "responses:scripted", "messages:scripted"]),
        }
        await self._request("POST", "/v1/conversations", definition)
        acts = [self._say, self._say, self._report, self._repeat, self._interrupt, self._cancel]
        for _ in range(2):
            await dice.choice([self._say, self._say, self._report] if self._sent else [self._say])()
            for act in dice.choices(acts, k=dice.randrange(4)):
                await asyncio.sleep(dice.uniform(0, 1.5))
                await act()
            # With nothing more sent, since any later signal would make up for a lost one.
            await self._settle()
            await asyncio.sleep(dice.uniform(0, 4 * IDLE_SECONDS))
        await self._repeat()
        # An interrupted turn's inputs reach the model with the next one.
        await self._say(text="That is all. ")
        await self._settle(may_interrupt=False)

    def _mark(self):
        return f"{self.account.id}.{len(self.account.inputs) + 1}"

    async def _say(self, text=""):
        mark, if_busy = self._mark(), self._dice.choice(["join", "join", "queue"])
        body = {"id": mark, "text": f"{text}[[{mark}]]", "if_busy": if_busy}
        await self._put_in("messages", body, mark, if_busy == "queue")

    async def _report(self):
        mark = self._mark()
        body = {"task_id": mark, "kind": "external", "status": "success", "detail": f"[[{mark}]]"}
        await self._put_in("completions", body, mark, False)

    async def _put_in(self, route, body, mark, queued):
        if await self._post(route, body):
            self.account.inputs.append((mark, queued))
            self._sent.append((route, body))

    async def _repeat(self):
        await self._post(*self._dice.choice(self._sent))

    async def _interrupt(self):
        self.account.interrupts += bool(await self._post("interrupt"))

    async def _cancel(self):
        if live := [task for task in (await self._status())["tasks"] if _is_live(task)]:
            await self._cancel_task(self._dice.choice(live))

    async def _cancel_task(self, task):
        # A crash of the database can take back a task that was shown before it was synced.
        if await self._post(f"tasks/{task['task_id']}/cancel", may_be=(404,)):
            self.account.cancelled.add(task["task_id"])

    async def _settle(self, may_interrupt=True):
        cursor, moved_at = None, time.monotonic()
        while True:
            status = await self._status()
            live = [task for task in status["tasks"] if _is_live(task)]
            if status["state"] == "idle" and not live:
                return
            if (status["cursor"], status["usage"]) != cursor:
                cursor, moved_at = (status["cursor"], status["usage"]), time.monotonic()
            elif time.monotonic() - moved_at > self._patience:
                raise Stuck(f"{status['state']} at cursor {status['cursor']}, with tasks {live}")
            for request in status["pending"]:
                interrupts = may_interrupt and self._dice.random() < 0.1
                await (self._interrupt() if interrupts else self._respond(request))
            for task in live:
                await self._see_to(task)
            await asyncio.sleep(0.4)

    async def _respond(self, request):
        call_id, gone = request["call_id"], (404, 409)
        if request["kind"] == "question":
            if await self._post(f"answers/{call_id}", {"text": f"yes to {call_id}"}, gone):
                self.account.answers[call_id] = f"yes to {call_id}"
            return
        decision = self._dice.choice(["once", "once", "once", "deny"])
        if await self._post(f"approvals/{call_id}", {"decision": decision}, gone):
            self.account.decisions[call_id] = decision

    async def _see_to(self, task):
        if task["kind"] == "external":
            body = {"task_id": task["task_id"], "kind": "external", "status": "success"}
            await self._post("completions", body)
        elif task["title"] == ENDLESS and task["task_id"] not in self.account.cancelled:
            await self._cancel_task(task)

    async def _status(self):
        while not (status := await self._request("GET", self._path)):
            await asyncio.sleep(1)
        return status.json()

    async def _post(self, route, body=None, may_be=()):
        return await self._request("POST", f"{self._path}/{route}", body, may_be)

    async def _request(self, method, path, body=None, may_be=()):
        """Repeats it through outages, as a client should. None if it is refused."""
        give_up = time.monotonic() + max(self._patience, 60)
        while time.monotonic() < give_up:
            try:
                # Not the seeded dice: how often it has to try must not change what it does next.
                url = random.choice(self._urls) + path
                response = await self._http.request(method, url, json=body)
            except httpx2.TransportError:
                response = None
            if response is not None and response.status_code != 503:
                if response.is_success:
                    return response
                if response.status_code not in may_be:
                    self.account.surprises.append(f"{method} {path} gave {response.text}")
                if response.status_code != 500:
                    return None
            await asyncio.sleep(0.2)
        raise Stuck(f"{method} {path} was never answered")


def _is_live(task):
    return task["status"] == "running"
