// The parts that the views share.

const PHASES = ["Running", "Queued", "Pending", "Suspended", "Succeeded", "EarlyStopped", "Failed", "Cancelled"];
const PAGE_SIZE = 25;

const pill = (word, tone = word) => el(`span.pill.${tone}`, word);
const link = (kind, name) => el("a.name", { href: `#/${kind}/${encodeURIComponent(name)}` }, name);
const links = (references) => references.length > 0 && references.map((each, at) => [at ? ", " : "", link(...each.split("/"))]).flat();
const faint = (words) => el("span.faint", words);
const card = (title, controls, ...content) => el("section.card", el("div.head", el("h2", title), controls), content);
const count = (number) => number.toLocaleString("en");
const figure = (value, digits = 12) => (typeof value === "number" ? String(Number(value.toPrecision(digits))) : value);
const seconds = (time) => (time ? Date.parse(time) : Date.now()) / 1000;
const clock = (time) => new Date(time).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
const why = ({ phase, reason, message }) => message || (reason === phase ? "" : reason);
const phasePills = (status) => [pill(status.phase), status.stale && pill("Stale", "Warning")];

function duration(length) {
  const [d, h, m, s] = [length / 86400, (length / 3600) % 24, (length / 60) % 60, length % 60].map((part) => Math.max(0, Math.floor(part)));
  return d ? `${d}d ${h}h` : h ? `${h}h ${m}m` : m ? `${m}m ${s}s` : `${s}s`;
}

function progressText({ progress: { step, total, secondsLeft } }) {
  return [step !== null && `step ${count(step)}${total ? ` of ${count(total)}` : ""}`, secondsLeft !== null && `${duration(secondsLeft)} left`].filter(Boolean).join(", ");
}

// Each row is its key, and then its cells.
function table(header, rows, ifEmpty) {
  if (!rows.length) return el("div.body.faint", ifEmpty);
  const body = rows.map(([key, ...cells]) => el("tr", { "data-key": key }, cells.map((cell) => el("td", cell))));
  return el("div.scroll", el("table", el("thead", el("tr", header.map((name) => el("th", name)))), el("tbody", body)));
}

function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value);
  return el("dl", given.map(([name, value]) => [el("dt", { "data-key": `${name}:` }, name), el("dd", { "data-key": name }, value)]));
}

const segment = (tone, size, title, label) => el(`div.${tone}`, { title, style: `flex: ${size} 1 0` }, label);

function choice(label, name, options, chosen = setting(name)) {
  const items = options.map(([value, text]) => el("option", { value, selected: String(value) === String(chosen) }, text));
  return el("select", { "aria-label": label, onchange: (event) => change({ [name]: event.target.value }) }, items);
}

// Fetches the page that the address names, or the last one with rows if that has emptied.
async function fetchPage(name, path, query) {
  const offset = Math.max(0, parseInt(setting(name)) || 0);
  const page = await api(path, { ...query, offset, limit: PAGE_SIZE });
  if (offset && !page.items.length) change({ [name]: Math.max(0, Math.ceil(page.total / PAGE_SIZE) - 1) * PAGE_SIZE }, { quietly: true });
  const last = Math.min(page.total, offset + PAGE_SIZE);
  const turn = (label, by, disabled) => el("button", { disabled, onclick: () => change({ [name]: Math.max(0, offset + by) }) }, label);
  const range = faint(`${count(offset + 1)}–${count(last)} of ${count(page.total)}`);
  const pager = page.total > PAGE_SIZE && el("div.pager", range, turn("Previous", -PAGE_SIZE, !offset), turn("Next", PAGE_SIZE, last >= page.total));
  return { ...page, pager };
}

const FIRST_PAGES = { jobs: "", sweeps: "", trials: "" };
const filters = () => ({ phase: setting("phase"), q: setting("q") });

function phaseTiles(counts) {
  return el("div.tiles", PHASES.map((phase) => {
    const isChosen = setting("phase") === phase;
    const onclick = () => change({ phase: isChosen ? "" : phase, ...FIRST_PAGES });
    return el(`button.tile.${phase}${counts[phase] ? "" : ".none"}`, { onclick, "aria-pressed": String(isChosen) }, el("b", count(counts[phase])), phase);
  }));
}

function searchBox() {
  const oninput = () => change({ q: node.value.trim().toLowerCase(), ...FIRST_PAGES }, { quietly: Boolean(setting("q")) });
  const node = el("input", { type: "search", placeholder: "Search by name", "aria-label": "Search by name", oninput });
  return { node, update: () => node.value.trim().toLowerCase() === setting("q") || (node.value = setting("q")) };
}

const compared = () => setting("compare").split(",").filter(Boolean);

function compareBox(name) {
  const onchange = () => change({ compare: (compared().includes(name) ? compared().filter((each) => each !== name) : [...compared(), name]).join(",") });
  return el("input", { type: "checkbox", "aria-label": `Compare ${name}`, checked: compared().includes(name), onchange });
}

function eventTable(events) {
  const rows = events.toReversed().map((event) => {
    const [kind, name] = event.object.split(/\/(.*)/);
    const subject = kind === "job" || kind === "sweep" ? link(kind, name) : event.object;
    const reason = event.type === "Warning" ? pill(event.reason, ["Failed", "Error"].includes(event.reason) ? "Failed" : "Warning") : event.reason;
    return [event.id, faint(clock(event.time)), subject, reason, faint([event.message, event.actor && `by ${event.actor}`].filter(Boolean).join(", "))];
  });
  return table(["Time", "Name", "Event", ""], rows, "Nothing has happened yet.");
}
