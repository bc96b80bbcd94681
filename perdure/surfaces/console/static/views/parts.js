// Small pieces that several views share.

import { html } from "../html.js";

const ICONS = {
  arrow: "M12 19V5M6 11l6-6 6 6",
  back: "M15 5l-7 7 7 7",
  check: "M5 12.5l4.5 4.5L19 7.5",
  chevron: "M9 6l6 6-6 6",
  clip: "M20 11.5l-8 8a5 5 0 0 1-7-7l8.5-8.5a3.3 3.3 0 0 1 4.7 4.7L9.8 17.1a1.6 1.6 0 0 1-2.3-2.3L15 7.3",
  close: "M6 6l12 12M18 6L6 18",
  dash: "M7 12h10",
  down: "M12 5v14M6 13l6 6 6-6",
  file: "M14 3H6v18h12V7zM14 3v4h4",
  fork: "M6 3v12a3 3 0 1 0 3 3 9 9 0 0 0 9-9 3 3 0 1 0-.01 0M6 15a3 3 0 0 1 3 3",
  hold: "M9 6v12M15 6v12",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  outward: "M8 16L17 7M9 7h8v8",
  panel: "M4 5h16v14H4zM14.5 5v14",
  plus: "M12 5v14M5 12h14",
  sliders: "M4 8h8M16 8h4M4 16h4M12 16h8M16 5v6M8 13v6",
  spinner: "M12 4a8 8 0 1 1-8 8",
  stop: "M7 7h10v10H7z",
  theme: "M12 4a8 8 0 1 0 8 8 6 6 0 0 1-8-8z",
  warning: "M12 6v7M12 17.5v.5",
};

const MARKS = {
  ok: "check",
  success: "check",
  running: "spinner",
  waiting: "hold",
  error: "close",
  unknown: "warning",
};

export function Icon({ name }) {
  return html`
    <svg class="icon" data-icon=${name} viewBox="0 0 24 24" aria-hidden="true">
      <path d=${ICONS[name]} />
    </svg>
  `;
}

export function IconButton({ icon, label, ...rest }) {
  return html`
    <button type="button" class="quiet square" aria-label=${label} title=${label} ...${rest}>
      <${Icon} name=${icon} />
    </button>
  `;
}

/** How a call or a task stands. */
export function Mark({ status }) {
  return html`
    <span class="mark" data-status=${status} role="img" aria-label=${status} title=${status}>
      <${Icon} name=${MARKS[status] ?? "dash"} />
    </span>
  `;
}

export function Problem({ error }) {
  return (
    error &&
    html`<p class="problem" role="alert">${error.message ?? error}</p>`
  );
}

export function BackToList() {
  return html`
    <a class="button quiet square to-list" href="#" aria-label="All conversations">
      <${Icon} name="back" />
    </a>
  `;
}

export function ModeField({ value }) {
  return html`
    <label>
      Mode
      <select name="mode">
        ${["read-only", "ask", "auto"].map(
          (mode) => html`<option defaultSelected=${mode === value}>${mode}</option>`,
        )}
      </select>
    </label>
  `;
}

export const titleOf = (status) => status.title?.trim() || status.id;

/** An idle conversation whose last turn failed should not look like one that went well. */
export function standingOf({ state, last_turn }) {
  return state === "idle" && last_turn?.status === "error" ? "failed" : state;
}

/** An `onSubmit` that passes on the form's fields. */
export const submitted = (handle) => (event) => {
  event.preventDefault();
  handle(Object.fromEntries(new FormData(event.currentTarget)));
};
