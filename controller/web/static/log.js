// A log that grows at its end, and can be read back to its start.

const LOG_PAGE_BYTES = 1 << 19;

function logPanel(name) {
  const text = document.createTextNode("");
  const [controls, pane] = [el("div.head"), el("pre", { tabindex: 0 }, text)];
  let log = {};

  async function update({ status, explanation }) {
    const attempts = status.attempts.map(({ number }) => [number, `Attempt ${number}`]);
    const ranks = Array.from({ length: explanation.ranks }, (_, number) => [number, `Rank ${number}`]);
    const query = { attempt: setting("attempt") || status.attempts.at(-1)?.number, rank: setting("rank") || (explanation.failedRank ?? 0) };
    const key = `${status.runId} ${query.attempt} ${query.rank}`;
    if (!attempts.length || status.collected) {
      log = {};
      text.data = status.collected ? "Its folder has been collected." : "No output yet.";
    } else {
      const isNew = key !== log.key;
      const part = await api(`jobs/${name}/logs`, isNew ? query : { ...query, offset: log.end, limit: LOG_PAGE_BYTES });
      const isAtEnd = isNew || pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 4;
      if (isNew) log = { key, query, start: part.offset, raw: "" };
      Object.assign(log, { end: part.next, raw: lastOfEachBar(log.raw + part.text) });
      setText(text, withoutCodes(log.raw));
      if (isAtEnd) pane.scrollTop = pane.scrollHeight;
      if (part.size - part.next > 4) refresh();
    }
    show(
      controls,
      log.start > 0 && el("button", { "data-key": "earlier", onclick: loadEarlier }, "Load earlier"),
      el("span", { "data-key": "choices" }, choice("Attempt", "attempt", [["", "Latest attempt"], ...attempts]), ranks.length > 1 && choice("Rank", "rank", ranks, query.rank)),
    );
  }

  async function loadEarlier() {
    const [mine, end] = [log, log.start];
    const offset = Math.max(0, end - LOG_PAGE_BYTES);
    const part = await api(`jobs/${name}/logs`, { ...mine.query, offset, limit: end - offset });
    if (mine !== log || log.start !== end) return;
    const fromEnd = pane.scrollHeight - pane.scrollTop;
    Object.assign(log, { start: offset, raw: lastOfEachBar(part.text + log.raw) });
    text.data = withoutCodes(log.raw);
    pane.scrollTop = pane.scrollHeight - fromEnd;
    refresh();
  }
  return { node: card("Log", controls, pane), update };
}

// A progress bar redraws its line after a carriage return. That stays, to hide what is later put before it.
function lastOfEachBar(output) {
  return output.split("\n").map((line) => line.slice(Math.max(0, line.replace(/\r+$/, "").lastIndexOf("\r")))).join("\n");
}

const withoutCodes = (output) => output.replace(/\r|\x1b\[[0-9;?]*[A-Za-z]/g, "");
