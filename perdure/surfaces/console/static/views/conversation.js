// The page of one conversation.

import { html } from "../html.js";
import { useMayAct, useMe } from "../state/access.js";
import { changed, pathOf, write } from "../state/api.js";
import { draftOf } from "../state/drafts.js";
import { Follower } from "../state/follower.js";
import { useAction } from "../state/requests.js";
import { go, linkTo } from "../state/route.js";
import { useEffect, useLayoutEffect, useMemo, useState } from "../vendor/hooks.js";
import { Composer } from "./composer.js";
import { Panel } from "./panel.js";
import { BackToList, Icon, IconButton, Problem, standingOf, titleOf } from "./parts.js";
import { Settings } from "./settings.js";
import { Transcript } from "./transcript.js";

const hasRoomForPanel = () => matchMedia("(min-width: 1200px)").matches;

export function Conversation({ id }) {
  const [follower, view] = useFollower(id);
  const { status, problem } = view;
  const [showsPanel, setShowsPanel] = useState(hasRoomForPanel);
  const [showsSettings, setShowsSettings] = useState(false);
  const forking = useAction();
  const [me, mayAct] = [useMe(), useMayAct()];
  // The list and the inbox should agree with this page at once.
  useEffect(() => changed.set(null), [status?.state]);

  if (!status) {
    return html`
      <main tabindex="-1">
        <header class="bar bare"><${BackToList} /></header>
        <div class="column"><${Problem} error=${problem} /></div>
      </main>
    `;
  }
  const fork = (at_message) =>
    forking.run(async () =>
      go(linkTo((await write("POST", pathOf(id, "fork"), { at_message })).id)),
    );
  const interrupt = () => write("POST", pathOf(id, "interrupt"));
  const standing = standingOf(status);
  return html`
    <main tabindex="-1">
      <header class="bar">
        <${BackToList} />
        <div class="heading">
          ${status.parent_id && html`
            <a href=${linkTo(status.parent_id)}>Subagent of ${status.parent_id}</a>
          `}
          <h1>${titleOf(status)}</h1>
        </div>
        <span class="state" role="status" data-state=${standing}>
          <span class="dot" data-state=${standing}></span>
          ${standing}
        </span>
        <span class="gap"></span>
        <button
          class="quiet model"
          aria-label="Model and settings"
          title="Model and settings"
          disabled=${!mayAct}
          onClick=${() => setShowsSettings(true)}
        >
          <${Icon} name="sliders" />
          <span>${status.model}</span>
        </button>
        ${mayAct && html`<${IconButton} icon="fork" label="Fork" onClick=${() => fork()} />`}
        <${IconButton}
          icon="panel"
          label="Tasks and timeline"
          aria-expanded=${showsPanel}
          onClick=${() => setShowsPanel(!showsPanel)}
        />
      </header>
      ${problem && html`
        <p class="banner" role="alert">Reconnecting. What you see may be out of date.</p>
      `}
      <div class="split">
        <div class="talk">
          <${Transcript} follower=${follower} view=${view} fork=${mayAct && fork} />
          <div class="column below">
            <${Problem} error=${forking.error} />
            ${mayAct && html`
              <${Composer}
                draft=${draftOf(me.project, id)}
                send=${(message, ifBusy) => follower.send(message, ifBusy)}
                interrupt=${status.state !== "idle" && interrupt}
                placeholder="Send a message"
              />
            `}
          </div>
        </div>
        ${showsPanel && html`<${Panel} status=${status} />`}
      </div>
      ${showsSettings && html`
        <${Settings} status=${status} close=${() => setShowsSettings(false)} />
      `}
    </main>
  `;
}

/** Draws at most once a frame, however fast deltas come, and not at all while the tab is hidden. */
function useFollower(id) {
  const follower = useMemo(() => new Follower(id), [id]);
  const [view, setView] = useState(follower.value);
  useLayoutEffect(() => {
    let frame = null;
    follower.watch(() => {
      frame ??= requestAnimationFrame(() => {
        frame = null;
        setView(follower.value);
      });
    });
    return follower.start();
  }, [follower]);
  return [follower, view];
}
