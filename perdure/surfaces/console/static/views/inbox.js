// Every approval and question in the project that waits for a person.

import { html } from "../html.js";
import { read } from "../state/api.js";
import { linkTo } from "../state/route.js";
import { BackToList, Icon, titleOf } from "./parts.js";
import { Pending } from "./pending.js";

/** Oldest first, so that a new one never moves the button under the pointer. */
export async function loadInbox() {
  const entries = [];
  let after = null;
  do {
    // A subagent's requests show on its root as well.
    const page = await read("v1/conversations", {
      state: "waiting",
      roots: true,
      limit: 200,
      after,
    });
    for (const status of page.conversations) {
      entries.push(...status.pending.map((pending) => ({ status, pending })));
    }
    after = page.next;
  } while (after);
  return entries.sort((a, b) => new Date(a.pending.since) - new Date(b.pending.since));
}

export function Inbox({ entries }) {
  return html`
    <main tabindex="-1">
      <header class="bar">
        <${BackToList} />
        <h1>Inbox</h1>
      </header>
      <div class="scroller">
        <div class="column">
          ${entries?.map(
            ({ status, pending }) => html`
              <div class="inbox-entry" key="${status.id}/${pending.call_id}">
                <a href=${linkTo(status.id)}>${titleOf(status)}</a>
                <${Pending} pending=${pending} via=${status.id} />
              </div>
            `,
          )}
          ${entries?.length === 0 && html`
            <div class="empty">
              <${Icon} name="inbox" />
              <h2>Nothing is waiting</h2>
              <p>Approvals and questions from every conversation gather here.</p>
            </div>
          `}
        </div>
      </div>
    </main>
  `;
}
