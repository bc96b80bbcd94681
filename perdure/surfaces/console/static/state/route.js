// Where the page is: #c=ID, #inbox, #new, or nothing. #code=… comes from `perdure console`.

import { Cell } from "./cell.js";

const current = () => new URLSearchParams(location.hash.slice(1));

export const route = new Cell(current());
addEventListener("hashchange", () => route.set(current()));

export const linkTo = (conversationId) => `#c=${encodeURIComponent(conversationId)}`;

export function go(link) {
  location.hash = link;
}

/** Takes a sign-in code out of the address bar, and so out of the tab's history. */
export function takeCode() {
  const rest = current();
  const code = rest.get("code");
  if (code === null) return null;
  rest.delete("code");
  history.replaceState(null, "", rest.size ? `#${rest}` : location.pathname);
  route.set(rest);
  return code;
}
