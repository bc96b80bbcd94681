import { html } from "../html.js";
import { signInWithToken } from "../state/access.js";
import { signInProblem } from "../state/api.js";
import { useCell } from "../state/cell.js";
import { useAction } from "../state/requests.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { Problem, submitted } from "./parts.js";

export function SignIn() {
  const earlier = useCell(signInProblem);
  const { run, busy, error } = useAction();
  const field = useRef(null);
  useLayoutEffect(() => field.current.focus(), []);
  return html`
    <main class="centred">
      <form class="sign-in" onSubmit=${submitted(({ token }) => run(() => signInWithToken(token)))}>
        <img src="console/icon.svg" alt="" width="40" height="40" />
        <h1>Sign in to perdure</h1>
        <p class="muted">
          Run <code>perdure console</code> in your project for a sign-in link, or paste a token.
        </p>
        <label>
          Token
          <input ref=${field} name="token" type="password" autocomplete="off" required />
        </label>
        <${Problem} error=${error ?? earlier} />
        <button class="primary" aria-busy=${busy}>Sign in</button>
      </form>
    </main>
  `;
}
