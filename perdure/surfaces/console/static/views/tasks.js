// The tree of background tasks: a subagent's own tasks hang under it.

import { duration, secondsBetween } from "../figures.js";
import { html } from "../html.js";
import { useMayAct } from "../state/access.js";
import { pathOf, read, write } from "../state/api.js";
import { useAction, usePolled } from "../state/requests.js";
import { linkTo } from "../state/route.js";
import { useState } from "../vendor/hooks.js";
import { IconButton, Mark, Problem } from "./parts.js";

const TASKS_IN_A_STATUS = 20;
const isLive = (task) => task.status === "running";

export function Tasks({ status }) {
  const [older, setOlder] = useState(null);
  const { run, error } = useAction();
  const tasks = new Map([...(older ?? []), ...status.tasks].map((task) => [task.task_id, task]));
  const loadOlder = () => run(async () => setOlder(await allTasks(status.id)));
  return html`
    <section aria-label="Tasks">
      <h2>Tasks</h2>
      ${!older && tasks.size >= TASKS_IN_A_STATUS && html`
        <button class="quiet" onClick=${loadOlder}>Show earlier tasks</button>
      `}
      <${Problem} error=${error} />
      ${
        tasks.size
          ? html`<${Branch} id=${status.id} tasks=${[...tasks.values()]} />`
          : html`<p class="muted">No background work yet.</p>`
      }
    </section>
  `;
}

async function allTasks(id, after) {
  const page = await read(pathOf(id, "tasks"), { after });
  return page.next ? [...page.tasks, ...(await allTasks(id, page.next))] : page.tasks;
}

function Branch({ id, tasks }) {
  const delegated = tasks.filter((task) => task.subagent_id);
  const loadChildren = async () =>
    delegated.length
      ? (await read("v1/conversations", { parent_id: id, limit: 200 })).conversations
      : [];
  const standings = delegated.map((task) => task.status).join();
  const { data: children } = usePolled(
    loadChildren,
    [standings],
    delegated.some(isLive) ? 1000 : null,
  );
  // A subagent that was given more work has several tasks. Its own go under the latest.
  const childOf = (task) =>
    task === delegated.findLast((other) => other.subagent_id === task.subagent_id) &&
    children?.find((child) => child.id === task.subagent_id);
  return html`
    <ul class="tasks">
      ${tasks.map(
        (task) => html`
          <${Task} key=${task.task_id} owner=${id} task=${task} child=${childOf(task)} />
        `,
      )}
    </ul>
  `;
}

function Task({ owner, task, child }) {
  const { run, error } = useAction();
  const cancel = () => run(() => write("POST", pathOf(owner, "tasks", task.task_id, "cancel")));
  const mayCancel = useMayAct() && isLive(task) && !task.stop_reason;
  const isWaiting = isLive(task) && child?.state === "waiting";
  const phase = task.stop_reason
    ? "stopping"
    : isWaiting
      ? "waiting"
      : task.phase === "queued" && "queued";
  const facts = [
    child?.agent ?? task.kind,
    isLive(task) ? phase : task.status !== "success" && task.status,
    duration(secondsBetween(task.started_at, task.ended_at)),
  ];
  return html`
    <li>
      <div class="task">
        <${Mark} status=${isWaiting ? "waiting" : task.status} />
        <span class="lines">
          ${
            task.subagent_id
              ? html`<a href=${linkTo(task.subagent_id)}>${task.title}</a>`
              : html`<span>${task.title}</span>`
          }
          <small>${facts.filter(Boolean).join(" · ")}</small>
        </span>
        ${mayCancel && html`
          <${IconButton} icon="close" label="Cancel ${task.title}" onClick=${cancel} />
        `}
      </div>
      <${Problem} error=${error} />
      ${child?.tasks?.length > 0 && html`<${Branch} id=${child.id} tasks=${child.tasks} />`}
    </li>
  `;
}
