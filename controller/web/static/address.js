// The address holds the whole view, so that reloading, going back and sharing a link all show the same.

const PATIENCE_MILLISECONDS = 8000;
const token = new URLSearchParams(location.search).get("token");

class Missing extends Error {}

async function api(path, query = {}) {
  const options = { headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) };
  const response = await fetch(`api/v1/${path}?${new URLSearchParams(query)}`, options);
  const body = await response.json();
  if (!response.ok) throw new (response.status === 404 ? Missing : Error)(body.error);
  return body;
}

const currentPath = () => location.hash.slice(1).split("?")[0] || "/";
const settings = () => new URLSearchParams(location.hash.split("?")[1]);
const setting = (name) => settings().get(name) ?? "";

// With `quietly`, the change is no step in the browser's history.
function change(changes, { quietly = false } = {}) {
  const next = settings();
  for (const [name, value] of Object.entries(changes)) value ? next.set(name, value) : next.delete(name);
  const address = `#${currentPath()}${next.size ? "?" : ""}${next}`;
  quietly ? location.replace(address) : (location.hash = address);
}
