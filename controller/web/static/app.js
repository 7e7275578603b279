// Choosing the view, and keeping it fresh.

const POLL_MILLISECONDS = 2000;
const byId = (id) => document.getElementById(id);
let view, timer, answeredAt, isBusy = false, isWantedAgain = false;

function route() {
  const path = currentPath();
  if (view?.path !== path) {
    const [, kind, name] = path.match(/^\/(job|sweep)\/([a-z0-9-]+)$/) ?? [];
    view = { path, ...(kind === "job" ? jobView(name) : kind === "sweep" ? sweepView(name) : overview()) };
    document.title = view.title;
    display(view.nodes);
  }
  refresh();
}

function display(nodes) {
  if (byId("view").firstChild !== nodes[0]) byId("view").replaceChildren(...nodes);
}

// One at a time, so that an old answer never lands on top of a newer one.
async function refresh() {
  clearTimeout(timer);
  if (isBusy) return void (isWantedAgain = true);
  [isBusy, isWantedAgain] = [true, false];
  const warnings = await update(view);
  show(byId("warning"), warnings.join(" "));
  byId("warning").hidden = !warnings.length;
  isBusy = false;
  timer = setTimeout(refresh, isWantedAgain ? 0 : POLL_MILLISECONDS * (document.hidden ? 15 : 1));
}

// Returns the warnings to show.
async function update(shown) {
  try {
    const status = await api("status");
    answeredAt = seconds();
    show(byId("state"), status.state);
    show(byId("service"), status.service ? pill("service running", "Succeeded") : pill("no service", "Pending"));
    await shown.update(status);
    if (shown === view) display(view.nodes);
    return status.warnings;
  } catch (error) {
    if (error instanceof Missing) {
      if (shown === view) display([(view.gone ??= el("div.card.body", `${view.title} has been deleted, or never was. `, el("a.name", { href: "#/" }, "See what there is.")))]);
      return [];
    }
    if (!(error instanceof TypeError || error instanceof DOMException)) return [error.message];
    show(byId("service"), pill("no answer", "Failed"));
    return [`ctl does not answer.${answeredAt ? ` This page is ${duration(seconds() - answeredAt)} old.` : ""}`];
  }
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
