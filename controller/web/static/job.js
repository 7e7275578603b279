// One run: its story, its timeline and its log.

const LONGEST_LOG = 400_000;

function jobView(name) {
  const [heading, story, history, events] = [el("div.head"), el("div.body"), el("div"), el("div")];
  const log = logPanel(name);

  async function update() {
    const [job, recent] = await Promise.all([api(`jobs/${name}`), api("events", { job: name, limit: 15 })]);
    const { status, explanation, metadata } = job;
    show(heading, el("h1", name), pill(status.phase), faint(why(status)));
    show(story, facts({
      Next: explanation.next,
      Estimate: explanation.estimatedStartTime && `Slurm expects to start it at ${clock(explanation.estimatedStartTime)}`,
      Sweep: metadata.labels.sweep && link("sweep", metadata.labels.sweep),
      Params: Object.entries(explanation.params).map((pair) => pair.join(" = ")).join(",  "),
      "Restarts left": status.phase !== "Succeeded" && Object.entries(explanation.restarts).map(restartsLeft).join(" · "),
      "GPU-hours": explanation.gpuHours && `${explanation.gpuHours.toFixed(2)} used` + (explanation.gpuHoursLost === null ? "" : `, ${explanation.gpuHoursLost.toFixed(2)} lost to restarts`),
      Folder: el("span.mono", status.runDir),
      Commit: status.commit && el("span.mono", status.commit),
    }));
    const ends = el("div.ends", el("span", clock(status.creationTime)), el("span", status.completionTime ? clock(status.completionTime) : "now"));
    const attempts = table(["#", "Outcome", "Started", "Took", "Job", "Nodes", "Resumed from"], status.attempts.map((each) => attemptRow(each, status)), "It has not started yet.");
    show(history, el("div.body", timeline(status, "bar.tall"), ends), attempts);
    show(events, eventTable(recent.items));
    await log.update(job);
  }
  return { title: name, nodes: [heading, el("section.card", story), card("Timeline", null, history), log.node, card("Events", null, events)], update };
}

function restartsLeft([cause, { spent, limit }]) {
  return `${cause} ${limit === null ? "unlimited" : `${Math.max(0, limit - spent)} of ${limit}`}`;
}

function attemptRow(attempt, status) {
  const took = span(seconds(attempt.endTime) - seconds(attempt.startTime));
  const checkpoint = attempt.checkpoint ? el("span.mono", attempt.checkpoint.replace(`${status.runDir}/`, "")) : faint("the beginning");
  return [attempt.number, pill(attempt.outcome ?? "Running"), clock(attempt.startTime), took, attempt.slurmJobId, attempt.nodes.join(", "), checkpoint];
}

// Waits and attempts, each as wide as it was long.
function timeline(status, style) {
  const stretches = [];
  let at = seconds(status.creationTime);
  for (const attempt of status.attempts) {
    const outcome = attempt.outcome ?? "Running";
    stretches.push(["waiting", seconds(attempt.startTime) - at, "queued"]);
    at = seconds(attempt.endTime);
    stretches.push([outcome, Math.max(1, at - seconds(attempt.startTime)), `${attempt.number} · ${outcome}`]);
  }
  stretches.push(["waiting", seconds(status.completionTime) - at, status.phase === "Suspended" ? "suspended" : "queued"]);
  const shown = stretches.filter(([, length]) => length >= 1);
  const total = shown.reduce((sum, [, length]) => sum + length, 0);
  const fits = (length, label) => style.includes("tall") && length / total > label.length / 130;
  return el(`div.${style}`, shown.map(([tone, length, label]) => segment(tone, Math.floor(length), `${label}, ${span(length)}`, fits(length, label) && label)));
}

function logPanel(name) {
  const text = el("pre");
  const attempt = el("select", { ariaLabel: "Attempt", onchange: refresh });
  const rank = el("select", { ariaLabel: "Rank", onchange: refresh });
  let reading = "", offset = null;

  function offer(select, options, first) {
    const chosen = select.value;
    show(select, options.map(([value, label]) => el("option", { value }, label)));
    select.value = options.some(([value]) => String(value) === chosen) ? chosen : first;
  }

  async function update({ status, explanation }) {
    offer(attempt, [["", "Latest attempt"], ...status.attempts.map(({ number }) => [number, `Attempt ${number}`])], "");
    offer(rank, Array.from({ length: explanation.ranks }, (_, number) => [number, `Rank ${number}`]), explanation.failedRank ?? 0);
    rank.hidden = explanation.ranks < 2;
    if (!status.attempts.length || status.collected) return show(text, faint(status.collected ? "Its folder has been collected." : "No output yet."));
    const query = { attempt: attempt.value || status.attempts.at(-1).number, rank: rank.value };
    const key = `${status.runId} ${query.attempt} ${query.rank}`;
    const part = await api(`jobs/${name}/logs`, key === reading ? { ...query, offset } : query);
    const atEnd = key !== reading || text.scrollTop + text.clientHeight >= text.scrollHeight - 30;
    if (key !== reading || part.text) text.textContent = plain((key === reading ? text.textContent : "") + part.text).slice(-LONGEST_LOG);
    if (atEnd) text.scrollTop = text.scrollHeight;
    [reading, offset] = [part.size - part.next > LONGEST_LOG ? "" : key, part.next];
  }
  return { node: card("Log", [attempt, rank], text), update };
}

// As a terminal would leave it: no colour codes, and only the last state of a progress bar.
function plain(output) {
  return output.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split("\n").map((line) => line.slice(line.lastIndexOf("\r", line.length - 2) + 1)).join("\n");
}
