// Choosing the view, and keeping it fresh.

const POLL_MILLISECONDS = 2000;
const byId = (id) => document.getElementById(id);
let view, timer, busy = false, again = false;

function route() {
  const [, kind, name] = location.hash.match(/^#\/(job|sweep)\/([a-z0-9-]+)$/) ?? [];
  view = kind === "job" ? jobView(name) : kind === "sweep" ? sweepView(name) : overview();
  document.title = view.title;
  byId("view").replaceChildren(...view.nodes);
  refresh();
}

// One at a time, so that an old answer never lands on top of a newer one.
async function refresh() {
  clearTimeout(timer);
  if (busy) return void (again = true);
  [busy, again] = [true, false];
  let warnings;
  try {
    const status = await api("status");
    byId("state").textContent = status.state;
    Object.assign(byId("service"), { textContent: status.service ? "service running" : "no service", className: `pill ${status.service ? "Succeeded" : "Pending"}` });
    warnings = status.warnings;
    await view.update(status);
  } catch (error) {
    warnings = [error.message === "Failed to fetch" ? "ctl does not answer, so this page may be out of date." : error.message];
  }
  Object.assign(byId("warning"), { textContent: warnings.join(" "), hidden: !warnings.length });
  busy = false;
  timer = setTimeout(refresh, again ? 0 : POLL_MILLISECONDS * (document.hidden ? 15 : 1));
}

function setTheme(theme) {
  if (theme) document.documentElement.dataset.theme = localStorage.theme = theme;
}

byId("theme").onclick = () => {
  const current = document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  setTheme(current === "dark" ? "light" : "dark");
  refresh();
};
setTheme(localStorage.theme);
addEventListener("hashchange", route);
addEventListener("visibilitychange", refresh);
route();
