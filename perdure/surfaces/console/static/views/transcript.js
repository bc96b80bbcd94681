// The messages, the reply being written, and whatever the turn is waiting for.

import { duration } from "../figures.js";
import { html } from "../html.js";
import { useMayAct } from "../state/access.js";
import { pathOf, write } from "../state/api.js";
import { useAction } from "../state/requests.js";
import { useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
import { Message, Reply, Said } from "./messages.js";
import { Icon, IconButton, Problem } from "./parts.js";
import { Pending } from "./pending.js";

const NEAR_PX = 40;
const STOPS = {
  error: "The turn failed.",
  interrupted: "The turn was interrupted.",
  max_iterations_exceeded: "The turn reached its limit of iterations.",
  budget_exceeded: "The conversation reached its budget.",
};

export function Transcript({ follower, view, fork }) {
  const { status, messages, replies, draft, sent, earlier } = view;
  const { scroller, atEnd, toEnd, onScroll, letGo } = useEndOfScroll(messages[0]?.id, sent.length);
  const paging = useAction();
  const waiting = status.pending.map(({ call_id }) => call_id);
  const rows = useMemo(
    () => rowsOf([...messages, ...replies], waiting, fork),
    [messages, replies, waiting.join()],
  );
  return html`
    <div
      class="scroller"
      ref=${scroller}
      onScroll=${onScroll}
      onClick=${letGo}
      tabindex="0"
      role="region"
      aria-label="Transcript"
    >
      <div class="column">
        ${earlier && html`
          <button class="earlier" onClick=${() => paging.run(() => follower.loadEarlier())}>
            Show earlier messages
          </button>
        `}
        <${Problem} error=${paging.error} />
        ${rows}
        ${draft && html`<${Reply} ...${draft} />`}
        ${status.pending.map(
          (pending) => html`
            <${Pending} key=${pending.call_id} pending=${pending} via=${status.id} />
          `,
        )}
        ${sent.map(
          (message) => html`
            <${Said} key=${message.id} text=${message.text} note=${noteOn(message)} />
          `,
        )}
        <${Progress} ...${view} />
      </div>
    </div>
    ${!atEnd && html`
      <div class="to-end">
        <${IconButton} icon="down" label="Go to the latest" onClick=${toEnd} />
      </div>
    `}
  `;
}

function noteOn({ ifBusy, files }) {
  const what = ifBusy === "queue" ? "Queued for the next turn" : "Sent, and not yet read";
  return [...files.map((file) => file.name), what].join(" · ");
}

/** Results are shown inside their calls, and not as rows of their own. */
function rowsOf(messages, waiting, fork) {
  const results = new Map(messages.filter((m) => m.role === "tool").map((m) => [m.call_id, m]));
  const called = new Set(messages.flatMap((m) => m.calls ?? []).map((call) => call.call_id));
  return messages
    .filter((message) => !(message.role === "tool" && called.has(message.call_id)))
    .map((message) => {
      const ids = (message.calls ?? []).map((call) => call.call_id);
      const isHeld = ids.some((id) => waiting.includes(id));
      const standing = (id) => (waiting.includes(id) ? "waiting" : isHeld ? "queued" : "running");
      return html`
        <${Message}
          key=${message.id}
          message=${message}
          results=${ids.map((id) => results.get(id))}
          standings=${ids.map(standing)}
          fork=${fork}
        />
      `;
    });
}

function Progress({ status, draft, retry, sent }) {
  const { run, error } = useAction();
  const mayAct = useMayAct();
  if (status.state === "running" && !draft?.text) {
    const retrying =
      retry &&
      `Attempt ${retry.attempt} failed: ${retry.message}. ` +
        `Trying again after ${duration(retry.delay_seconds)}.`;
    return html`
      <p class="progress">
        <${Icon} name="spinner" />
        ${status.blocked ?? retrying ?? "Working"}
      </p>
    `;
  }
  const ending = status.last_turn?.status;
  if (status.state !== "idle" || sent.length || !(ending in STOPS)) return null;
  const retryTurn = () => run(() => write("POST", pathOf(status.id, "retry")));
  return html`
    <p class="progress">
      ${STOPS[ending]}
      ${mayAct && ending === "error" && html`
        <button onClick=${retryTurn}>Retry</button>
      `}
    </p>
    <${Problem} error=${error} />
  `;
}

/** Stays at the end as the transcript grows, unless the reader has gone elsewhere. */
function useEndOfScroll(firstId, sentCount) {
  const scroller = useRef(null);
  const place = useRef({ follows: true, top: 0, height: 0, sentCount }).current;
  const [atEnd, setAtEnd] = useState(true);

  function onScroll() {
    const { scrollTop, scrollHeight, clientHeight } = scroller.current;
    const isNear = scrollHeight - scrollTop - clientHeight < NEAR_PX;
    // Only a move upwards lets go: growth also leaves a gap below, until it is followed.
    if (isNear || scrollTop < place.top) place.follows = isNear;
    Object.assign(place, { top: scrollTop, height: scrollHeight });
    setAtEnd(place.follows);
  }

  function toEnd() {
    place.follows = true;
    scroller.current.scrollTop = scroller.current.scrollHeight;
  }

  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => {
      if (place.follows) toEnd();
      onScroll();
    });
    observer.observe(scroller.current);
    observer.observe(scroller.current.firstElementChild);
    return () => observer.disconnect();
  }, []);

  useLayoutEffect(() => {
    // An earlier page came in above what is being read.
    scroller.current.scrollTop = place.top + scroller.current.scrollHeight - place.height;
  }, [firstId]);

  useLayoutEffect(() => {
    if (sentCount > place.sentCount) toEnd();
    place.sentCount = sentCount;
  }, [sentCount]);

  const letGo = (event) => event.target.closest("summary") && (place.follows = false);
  return { scroller, atEnd, toEnd, onScroll, letGo };
}
