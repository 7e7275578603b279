// Building and updating the page. Everything from the API goes in as a text node, never as markup.
"use strict";

// el("td.mono", {title: "..."}, child, ...). A name that starts with "on" is a handler; the rest are attributes.
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(children[0]?.constructor === Object ? children.shift() : {})) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

// Makes the slot's content match, changing only what differs, so that a selection, the focus or a click survives.
function show(slot, ...children) {
  matchChildren(slot, el("div", ...children));
}

function matchChildren(present, wanted) {
  const keyOf = (node) => node.dataset?.key ?? "";
  const keys = new Set([...wanted.childNodes].map(keyOf));
  for (const node of [...present.childNodes]) if (keyOf(node) && !keys.has(keyOf(node))) node.remove();
  let next = present.firstChild;
  for (const node of [...wanted.childNodes]) {
    const same = keyOf(node) ? [...present.children].find((each) => keyOf(each) === keyOf(node)) : next;
    const isReusable = same?.nodeName === node.nodeName && keyOf(same) === keyOf(node);
    if (isReusable) matchNode(same, node);
    if (isReusable && same === next) next = next.nextSibling;
    else present.insertBefore(isReusable ? same : node, next);
  }
  while (next) [next] = [next.nextSibling, next.remove()];
}

function matchNode(present, wanted) {
  if (present.nodeType === Node.TEXT_NODE) return setText(present, wanted.data);
  for (const { name } of [...present.attributes]) if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  Object.assign(present, { onclick: wanted.onclick, onchange: wanted.onchange });
  if (present.type === "checkbox") present.checked = wanted.checked;
  const chosen = present.nodeName === "SELECT" ? wanted.value : null;
  matchChildren(present, wanted);
  if (chosen !== null) present.value = chosen;
}

// Replaces only the end that differs.
function setText(node, text) {
  const old = node.data;
  let shared = 0;
  while (shared < old.length && old[shared] === text[shared]) shared += 1;
  if (old !== text) node.replaceData(shared, old.length - shared, text.slice(shared));
}
