// Starting a conversation, with one of the project's agents or from a pack.

import { html } from "../html.js";
import { useMayAct, useMe } from "../state/access.js";
import { pathOf, write } from "../state/api.js";
import { draftOf } from "../state/drafts.js";
import { useAction } from "../state/requests.js";
import { go, linkTo } from "../state/route.js";
import { messageBody, uploadPack } from "../state/uploads.js";
import { useRef, useState } from "../vendor/hooks.js";
import { Composer } from "./composer.js";
import { BackToList, IconButton, ModeField, Problem, submitted } from "./parts.js";

export function Start() {
  const me = useMe();
  const [pack, setPack] = useState(null);
  const form = useRef(null);
  const made = useRef(null);

  async function start(message) {
    const { agent, model, mode } = Object.fromEntries(new FormData(form.current));
    const definition = { agent, mode, model: model.trim() || null, pack: pack?.digest };
    const body = await messageBody(message);
    // If the message is refused, the next try goes to the conversation that is there already.
    if (made.current?.as !== JSON.stringify(definition)) {
      const { id } = await write("POST", "v1/conversations", definition);
      made.current = { id, as: JSON.stringify(definition) };
    }
    await write("POST", pathOf(made.current.id, "messages"), body);
    go(linkTo(made.current.id));
  }

  const fields = html`
    <h1>Start a conversation</h1>
    <${Composer}
      draft=${draftOf(me.project)}
      send=${start}
      placeholder="What should the agent do?"
    />
    <form class="fields" ref=${form} onSubmit=${submitted(() => {})}>
      ${!pack && html`
        <label>
          Agent
          <select name="agent">
            ${me.agents.map(
              (name) => html`
                <option value=${name} defaultSelected=${name === "default"}>${name}</option>
              `,
            )}
          </select>
        </label>
      `}
      <label class="wide">
        Model
        <input name="model" placeholder=${me.model ?? "provider:model"} spellcheck=${false} />
      </label>
      <${ModeField} value=${me.mode} />
    </form>
    <${PackPicker} pack=${pack} setPack=${setPack} />
  `;
  return html`
    <main tabindex="-1">
      <header class="bar bare"><${BackToList} /></header>
      <div class="scroller">
        <div class="column start">
          ${
            useMayAct()
              ? fields
              : html`
                  <p class="empty">Your token can read conversations. Choose one from the list.</p>
                `
          }
        </div>
      </div>
    </main>
  `;
}

function PackPicker({ pack, setPack }) {
  const { run, busy, error } = useAction();
  const picker = useRef(null);

  function upload({ target }) {
    const [file] = target.files;
    if (file) run(async () => setPack(await uploadPack(file)));
    target.value = "";
  }

  if (pack) {
    return html`
      <p class="pack">
        <span>From the pack <strong>${pack.name}</strong> ${pack.version}</span>
        <${IconButton} icon="close" label="Remove the pack" onClick=${() => setPack(null)} />
      </p>
      ${pack.warnings?.map(
        (warning) => html`<p class="notice">${warning}</p>`,
      )}
    `;
  }
  return html`
    <p class="pack">
      <input ref=${picker} type="file" hidden onChange=${upload} />
      <button aria-busy=${busy} disabled=${busy} onClick=${() => picker.current.click()}>
        Start from a pack…
      </button>
    </p>
    <${Problem} error=${error} />
  `;
}
