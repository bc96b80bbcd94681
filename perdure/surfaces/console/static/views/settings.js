// The dialog that changes a conversation's model, mode and title, or removes it.

import { html } from "../html.js";
import { pathOf, write } from "../state/api.js";
import { useAction } from "../state/requests.js";
import { go } from "../state/route.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { ModeField, Problem, submitted } from "./parts.js";

export function Settings({ status, close }) {
  const dialog = useRef(null);
  const [opened] = useState({ model: status.model, mode: status.mode, title: status.title ?? "" });
  const [isSure, setSure] = useState(false);
  const { run, busy, error } = useAction();
  useLayoutEffect(() => dialog.current.showModal(), []);

  const finish = (act) => run(() => act().then(() => dialog.current?.close()));
  function save(fields) {
    // Only what was edited, so as not to undo what someone else has changed meanwhile.
    const edited = Object.entries(fields).filter(([name, value]) => value !== opened[name]);
    const changes = Object.fromEntries(edited.map(([name, value]) => [name, value.trim()]));
    finish(() => write("PATCH", pathOf(status.id), changes));
  }
  const compact = () => finish(() => write("POST", pathOf(status.id, "compact")));
  const destroy = () => finish(() => write("DELETE", pathOf(status.id)).then(() => go("")));

  return html`
    <dialog ref=${dialog} onClose=${close} aria-label="Model and settings">
      <form onSubmit=${submitted(save)} aria-busy=${busy}>
        <h2>Model and settings</h2>
        <label>
          Model
          <input name="model" defaultValue=${opened.model} required spellcheck=${false} />
        </label>
        <${ModeField} value=${opened.mode} />
        <label>
          Title
          <input name="title" defaultValue=${opened.title} maxlength="200" />
        </label>
        <${Problem} error=${error} />
        <div class="choices">
          <button class="primary">Save</button>
          <button type="button" onClick=${() => dialog.current.close()}>Cancel</button>
          <span class="gap"></span>
          <button
            type="button"
            class="quiet"
            title="Summarise older messages in the prompt"
            onClick=${compact}
          >
            Compact
          </button>
          <button
            type="button"
            class="quiet danger"
            onClick=${(event) => (isSure && event.detail < 2 ? destroy() : setSure(true))}
          >
            ${isSure ? "Delete for good" : "Delete…"}
          </button>
        </div>
      </form>
    </dialog>
  `;
}
