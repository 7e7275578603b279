// Building blocks. Everything from the API goes into the page as a text node, never as markup.
"use strict";

const PHASES = ["Running", "Queued", "Pending", "Suspended", "Succeeded", "Failed", "Cancelled"];
const PAGE_SIZE = 25;
const token = new URLSearchParams(location.search).get("token");

async function api(path, query = {}) {
  const response = await fetch(`api/v1/${path}?${new URLSearchParams(query)}`, { headers: { Authorization: `Bearer ${token}` } });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

// el("td.mono", {title: "..."}, child, ...)
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  node.append(...children.flat().filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

// Leaves the page alone where nothing has changed, so that a selection or a tooltip survives.
function show(slot, ...children) {
  const next = el(slot.tagName, ...children);
  if (next.innerHTML !== slot.innerHTML) slot.replaceChildren(...next.childNodes);
}

const pill = (word) => el(`span.pill.${word}`, word);
const link = (kind, name) => el("a.name", { href: `#/${kind}/${encodeURIComponent(name)}` }, name);
const faint = (words) => el("span.faint", words);
const card = (title, controls, ...content) => el("section.card", el("div.head", el("h2", title), controls), content);
const count = (number) => number.toLocaleString("en");
const figure = (value) => String(Number(value.toPrecision(5)));
const seconds = (time) => (time ? Date.parse(time) : Date.now()) / 1000;
const clock = (time) => new Date(time).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
const why = ({ phase, reason, message }) => message || (reason === phase ? "" : reason);

function span(length) {
  const [d, h, m, s] = [length / 86400, (length / 3600) % 24, (length / 60) % 60, length % 60].map((part) => Math.max(0, Math.floor(part)));
  return d ? `${d}d ${h}h` : h ? `${h}h ${m}m` : m ? `${m}m ${s}s` : `${s}s`;
}

function table(header, rows, ifEmpty) {
  if (!rows.length) return el("div.body.faint", ifEmpty);
  const body = rows.map((row) => el("tr", row.map((cell) => el("td", cell))));
  return el("div.scroll", el("table", el("thead", el("tr", header.map((name) => el("th", name)))), el("tbody", body)));
}

function facts(pairs) {
  return el("dl", Object.entries(pairs).flatMap(([name, value]) => (value ? [el("dt", name), el("dd", value)] : [])));
}

function segment(tone, size, title, label) {
  const node = el(`div.${tone}`, { title }, label);
  node.style.flex = `${size} 1 0`;
  return node;
}

function pager(query, total) {
  if (total <= PAGE_SIZE && !query.offset) return null;
  const turn = (label, by, disabled) => el("button", { disabled, onclick: () => { query.offset += by; refresh(); } }, label);
  const last = Math.min(total, query.offset + PAGE_SIZE);
  return el("div.pager", faint(`${count(query.offset + 1)}–${count(last)} of ${count(total)}`), turn("Previous", -PAGE_SIZE, !query.offset), turn("Next", PAGE_SIZE, last >= total));
}

function phaseTiles(counts, query) {
  return el("div.tiles", PHASES.map((phase) => {
    const onclick = () => { Object.assign(query, { phase: query.phase === phase ? "" : phase, offset: 0 }); refresh(); };
    return el(`button.tile.${phase}${counts[phase] ? "" : ".none"}`, { onclick, ariaPressed: String(query.phase === phase) }, el("b", count(counts[phase])), phase);
  }));
}

function eventTable(events) {
  const rows = events.toReversed().map((event) => {
    const [kind, name] = event.object.split(/\/(.*)/);
    const subject = kind === "job" || kind === "sweep" ? link(kind, name) : event.object;
    return [faint(clock(event.time)), subject, event.type === "Warning" ? el(`span.pill.${event.reason === "Failed" || event.reason === "Error" ? "Failed" : "Warning"}`, event.reason) : event.reason, faint(event.message)];
  });
  return table(["Time", "Name", "Event", ""], rows, "Nothing has happened yet.");
}
