// What has been typed and not yet sent. It survives navigation and a sign-in; the text, a reload.

import { Cell, KeptCell, forgetKept } from "./cell.js";

const drafts = new Map();

class Draft {
  files = new Cell([]);
  #tried = null;

  constructor(name) {
    this.text = new KeptCell(`draft:${name}`);
  }

  /** Empties only once `deliver` has succeeded. A repeat has the same id, so it adds nothing. */
  async send(deliver) {
    const [text, files] = [this.text.value, this.files.value];
    if (this.#tried?.text !== text || this.#tried.files !== files) {
      this.#tried = { id: randomId(), text, files };
    }
    await deliver(this.#tried);
    this.#tried = null;
    const now = this.text.value;
    this.text.set(now.startsWith(text) ? now.slice(text.length) : now);
    this.files.set(this.files.value.filter((file) => !files.includes(file)));
  }
}

export function draftOf(...place) {
  const name = place.join("/");
  if (!drafts.has(name)) drafts.set(name, new Draft(name));
  return drafts.get(name);
}

export function forgetDrafts() {
  drafts.clear();
  forgetKept("draft:");
}

// Not crypto.randomUUID, which a page served over plain HTTP from another host does not have.
function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
