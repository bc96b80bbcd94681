// The template tag of every view. What is put in it stays text, and none of it is invisible.

import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

// Direction overrides are here because they can make a command read as another.
const CONTROLS = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)/g;

export function visible(text) {
  return text.replace(CONTROLS, (control) => {
    const code = control.charCodeAt(0);
    const hex = code.toString(16).toUpperCase().padStart(4, "0");
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : `⟨U+${hex}⟩`;
  });
}

const shown = (child) => (typeof child === "string" ? visible(child) : child);

export const html = htm.bind((type, props, ...children) => h(type, props, ...children.map(shown)));
