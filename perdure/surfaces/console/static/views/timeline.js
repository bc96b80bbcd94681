// Where each turn's time went. The server works it out; this only draws it.

import { duration } from "../figures.js";
import { html } from "../html.js";
import { pathOf, read } from "../state/api.js";
import { usePolled } from "../state/requests.js";
import { useMemo, useState } from "../vendor/hooks.js";
import { Icon, Problem } from "./parts.js";

const PAGE = 5;
const SPANS_SHOWN = 200;
const KINDS = ["model", "tool", "waiting", "runtime"];

export function Timeline({ status }) {
  const [marks, setMarks] = useState([]);
  const [before, isLive] = [marks.at(-1), status.state !== "idle"];
  const { data, error } = usePolled(
    () => read(pathOf(status.id, "timeline"), { limit: PAGE, before }),
    [before, status.turn, status.state],
    isLive && !before ? 1000 : null,
  );
  const turns = useMemo(
    () =>
      data?.turns.map(
        (turn, index) => html`<${Turn} key=${turn.turn} ...${turn} open=${index === 0} />`,
      ),
    [data],
  );
  return html`
    <section aria-label="Timeline">
      <h2>Timeline</h2>
      ${
        turns?.length === 0
          ? html`<p class="muted">No turns yet.</p>`
          : turns
      }
      ${!data && html`<${Problem} error=${error} />`}
      <div class="choices">
        ${before && html`
          <button class="quiet" onClick=${() => setMarks(marks.slice(0, -1))}>Later turns</button>
        `}
        ${data?.next && html`
          <button class="quiet" onClick=${() => setMarks([...marks, data.next])}>
            Earlier turns
          </button>
        `}
      </div>
    </section>
  `;
}

function Turn({ turn, status, seconds, totals, spans, open }) {
  const share = (part) => `${(100 * part) / (seconds || 1)}%`;
  const hidden = spans.length - SPANS_SHOWN;
  return html`
    <details class="turn" open=${open}>
      <summary>
        <strong>Turn ${turn}</strong>
        <small>${status !== "completed" && status.replaceAll("_", " ")}</small>
        <span>${duration(seconds)}</span>
        <${Icon} name="chevron" />
        <span class="track stacked">
          ${KINDS.map(
            (kind) => html`<i data-kind=${kind} style=${{ width: share(totals[kind]) }}></i>`,
          )}
        </span>
      </summary>
      <dl class="totals">
        ${KINDS.map(
          (kind) => html`
            <div>
              <dt>
                <i data-kind=${kind}></i>
                ${kind}
              </dt>
              <dd>${duration(totals[kind])}</dd>
            </div>
          `,
        )}
      </dl>
      ${hidden > 0 && html`<small>${hidden} earlier steps are left out.</small>`}
      <ol class="spans">
        ${spans.slice(-SPANS_SHOWN).map(
          (span) => html`
            <li title=${span.label}>
              <span>${span.label}</span>
              <span class="track">
                <i
                  data-kind=${span.kind}
                  style=${{ left: share(span.start), width: share(span.seconds) }}
                ></i>
              </span>
              <small>${duration(span.seconds)}</small>
            </li>
          `,
        )}
      </ol>
    </details>
  `;
}
