// Beside the transcript: usage, tasks, the timeline, and the way to Temporal.

import { cost, tokens } from "../figures.js";
import { html } from "../html.js";
import { useMe } from "../state/access.js";
import { useMemo } from "../vendor/hooks.js";
import { Icon } from "./parts.js";
import { Tasks } from "./tasks.js";
import { Timeline } from "./timeline.js";

export function Panel({ status }) {
  const me = useMe();
  // Not drawn again for each delta of a reply.
  return useMemo(
    () => html`
      <aside class="panel" aria-label="Tasks and timeline">
        <${Usage} usage=${status.usage} />
        <${Tasks} status=${status} />
        <${Timeline} status=${status} />
        <${About} status=${status} me=${me} />
      </aside>
    `,
    [status, me],
  );
}

function Usage({ usage }) {
  const unpriced = usage.cost_usd === null ? "Some tokens have no known price" : null;
  return html`
    <section aria-label="Usage">
      <h2>Usage</h2>
      <dl class="usage">
        <div title="${tokens(usage.cache_read_tokens)} read from the cache">
          <dt>Tokens in</dt>
          <dd>${tokens(usage.input_tokens)}</dd>
        </div>
        <div>
          <dt>Tokens out</dt>
          <dd>${tokens(usage.output_tokens)}</dd>
        </div>
        <div title=${unpriced}>
          <dt>Cost</dt>
          <dd>${cost(usage)}</dd>
        </div>
      </dl>
    </section>
  `;
}

function About({ status, me }) {
  const facts = {
    Id: status.id,
    Agent: status.agent,
    Mode: status.mode,
    Pack: status.pack?.slice(0, 19),
  };
  const path = ["namespaces", me.namespace, "workflows", status.workflow_id].map(
    encodeURIComponent,
  );
  return html`
    <section aria-label="About">
      <h2>About</h2>
      <dl class="arguments">
        ${Object.entries(facts).map(
          ([name, value]) =>
            value &&
            html`
              <dt>${name}</dt>
              <dd>${value}</dd>
            `,
        )}
      </dl>
      ${/^https?:\/\//.test(me.temporal_ui_url) && html`
        <a
          class="outward"
          href=${[me.temporal_ui_url, ...path].join("/")}
          target="_blank"
          rel="noopener noreferrer"
        >
          Open the workflow in Temporal
          <${Icon} name="outward" />
        </a>
      `}
    </section>
  `;
}
