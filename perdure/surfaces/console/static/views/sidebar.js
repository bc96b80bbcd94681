// The searchable list of conversations, and the way to everything else.

import { ago } from "../figures.js";
import { html } from "../html.js";
import { signOut, useMayAct, useMe } from "../state/access.js";
import { read } from "../state/api.js";
import { KeptCell } from "../state/cell.js";
import { usePolled } from "../state/requests.js";
import { linkTo } from "../state/route.js";
import { useState } from "../vendor/hooks.js";
import { Icon, IconButton, Problem, standingOf, titleOf } from "./parts.js";

const PAGE = 50;
const MOST = 1000;
const FILTERS = { All: "", Running: "running", Waiting: "waiting", Idle: "idle" };

const theme = new KeptCell("theme");
const applyTheme = () => (document.documentElement.dataset.theme = theme.value);
theme.watch(applyTheme);
applyTheme();

/** Going back to the system's own choice means following it again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (theme.value || system) === "dark" ? "light" : "dark";
  theme.set(other === system ? "" : other);
}

export function Sidebar({ page, current, waiting }) {
  const me = useMe();
  const here = (name) => (page === name ? "page" : null);
  return html`
    <nav class="sidebar" aria-label="Console">
      <header>
        <img src="console/icon.svg" alt="" width="24" height="24" />
        <strong>perdure</strong>
        ${useMayAct() && html`
          <a class="button" href="#new" aria-current=${here("new")}>
            <${Icon} name="plus" />
            New
          </a>
        `}
      </header>
      <a class="entry inbox-link" href="#inbox" aria-current=${here("inbox")}>
        <${Icon} name="inbox" />
        Inbox
        ${waiting > 0 && html`<span class="count">${waiting}</span>`}
      </a>
      <${Conversations} current=${current} />
      <footer>
        <span class="who">
          <span>${me.actor.name}${me.actor.name !== me.actor.role && ` · ${me.actor.role}`}</span>
          <small title="perdure ${me.version}">${me.project}</small>
        </span>
        <${IconButton} icon="theme" label="Switch between light and dark" onClick=${switchTheme} />
        <${IconButton} icon="leave" label="Sign out" onClick=${signOut} />
      </footer>
    </nav>
  `;
}

function Conversations({ current }) {
  const [{ search, state, limit }, setQuery] = useState({ search: "", state: "", limit: PAGE });
  const narrow = (change) => setQuery({ search, state, limit: PAGE, ...change });
  // A search also finds subagents, which are otherwise reached through their parents.
  const query = { search: search.trim(), state, limit, roots: !search.trim() };
  const { data, error } = usePolled(() => read("v1/conversations", query), [search, state, limit]);
  return html`
    <div class="finder" onKeyDown=${moveWithArrows}>
      <input
        id="search"
        type="search"
        placeholder="Search"
        aria-label="Search conversations"
        maxlength="200"
        value=${search}
        onInput=${(event) => narrow({ search: event.target.value })}
      />
      <div class="filters" role="group" aria-label="Filter by state">
        ${Object.entries(FILTERS).map(
          ([label, value]) => html`
            <button aria-pressed=${value === state} onClick=${() => narrow({ state: value })}>
              ${label}
            </button>
          `,
        )}
      </div>
      <div class="entries">
        <ul aria-label="Conversations">
          ${data?.conversations.map(
            (status) => html`<${Entry} key=${status.id} status=${status} current=${current} />`,
          )}
        </ul>
        ${data?.conversations.length === 0 && html`
          <p class="muted">${search || state ? "Nothing matches." : "No conversations yet."}</p>
        `}
        ${
          data?.next &&
          (limit < MOST
            ? html`
                <button class="quiet" onClick=${() => narrow({ limit: limit + PAGE })}>
                  Show more
                </button>
              `
            : html`<p class="muted">Search to find older ones.</p>`)
        }
        ${!data && html`<${Problem} error=${error} />`}
      </div>
    </div>
  `;
}

function Entry({ status, current }) {
  const standing = standingOf(status);
  const facts = [
    standing !== "idle" && standing,
    status.parent_id && "subagent",
    status.agent !== "default" && status.agent,
    ago(status.updated_at),
  ];
  return html`
    <li>
      <a
        class="entry"
        href=${linkTo(status.id)}
        aria-current=${status.id === current ? "page" : null}
      >
        <span class="dot" data-state=${standing}></span>
        <span class="lines">
          <span>${titleOf(status)}</span>
          <small>${facts.filter(Boolean).join(" · ")}</small>
        </span>
      </a>
    </li>
  `;
}

function moveWithArrows(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const stops = [...event.currentTarget.querySelectorAll("input, .entry")];
  stops[Math.max(stops.indexOf(event.target), 0) + step]?.focus();
}
