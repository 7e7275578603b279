// One run: its state, curves, timeline, log and history.

function jobView(name) {
  const [heading, summary, attempts, history, events] = [el("div.head"), el("div.body"), el("div"), el("div"), el("div")];
  const [log, curves] = [logPanel(name), curvesPanel("Metrics")];
  let runs = {};

  async function update({ revision }) {
    const job = await api(`jobs/${name}`);
    const { status, explanation, metadata } = job;
    show(heading, el("h1", name), phasePills(status), faint(why(status)));
    show(summary, facts(jobFacts(job)));
    const header = ["#", "Outcome", "Started", "Took", "Job", "Nodes", "Resumed from"];
    show(attempts, el("div.body", timeline(job)), table(header, status.attempts.map((each) => attemptRow(each, status)), "It has not started yet."));
    await log.update(job).catch(unlessMissing);
    show(events, eventTable((await api("events", { job: metadata.name, limit: 15 })).items));
    if (runs.revision !== revision) runs = { revision, ...(await api(`jobs/${name}/history`)) };
    show(history, table(["", "Run", "Phase", "Made", "Commit", "Changed"], runs.items.map(runRow)));
    await curves.update([...new Set([name, ...compared().filter((each) => each !== status.runId)])]);
  }
  const nodes = [heading, el("section.card", summary), curves.node, card("Timeline", null, attempts), log.node, card("History", null, history), card("Events", null, events)];
  return { title: name, nodes, update };
}

function jobFacts({ status, explanation, metadata }) {
  const { gpuHours, gpuHoursLost, estimatedStartTime } = explanation;
  const restartsLeft = ([cause, { spent, limit }]) => `${cause} ${limit === null ? "unlimited" : `${Math.max(0, limit - spent)} of ${limit}`}`;
  return {
    Next: explanation.next,
    Stale: explanation.staleBecause,
    Warning: status.warnings.join("; "),
    Estimate: estimatedStartTime && `Slurm expects to start it at ${clock(estimatedStartTime)}`,
    Progress: progressText(status),
    Sweep: metadata.labels.sweep && link("sweep", metadata.labels.sweep),
    After: links(explanation.after),
    Params: Object.entries(explanation.params).map((pair) => pair.join(" = ")).join(",  "),
    Granted: explanation.granted.join("; "),
    Time: status.attempts.length && Object.entries(explanation.seconds).map(([kind, length]) => `${kind} ${duration(length)}`).join(" · "),
    "Restarts left": status.phase !== "Succeeded" && Object.entries(explanation.restarts).map(restartsLeft).join(" · "),
    "GPU-hours": gpuHours && `${gpuHours.toFixed(2)} used` + (gpuHoursLost === null ? "" : `, ${gpuHoursLost.toFixed(2)} lost to restarts`),
    Folder: el("span.mono", status.runDir),
    Commit: status.commit && el("span.mono", status.commit),
  };
}

function attemptRow(attempt, status) {
  const took = duration(seconds(attempt.endTime) - seconds(attempt.startTime));
  const checkpoint = attempt.checkpoint ? el("span.mono", attempt.checkpoint.replace(`${status.runDir}/`, "")) : faint("the beginning");
  return [attempt.number, attempt.number, pill(attempt.outcome ?? "Running"), clock(attempt.startTime), took, attempt.slurmJobId, attempt.nodes.join(", "), checkpoint];
}

function runRow(run) {
  const commit = run.commit && el("span.mono", run.commit.slice(0, 10) + (run.dirty ? "+" : ""));
  return [run.runId, compareBox(run.runId), link("job", run.runId), pill(run.phase), clock(run.creationTime), commit, faint(run.changes.join("; "))];
}

// Waits and attempts, each as wide as it was long.
function timeline({ status, explanation: { timeline: spans } }) {
  const total = spans.reduce((sum, { start, end }) => sum + end - start, 0);
  const segments = spans.map(({ kind, start, end, attempt }) => {
    const outcome = status.attempts.find(({ number }) => number === attempt)?.outcome ?? "Running";
    const label = attempt ? `${attempt} · ${kind === "redone" ? "redone" : outcome}` : kind;
    const fits = (end - start) / total > label.length / 110;
    return segment(attempt ? `${outcome}.${kind}` : `waiting.${kind}`, (1000 * (end - start)) / total, `${label}, ${duration(end - start)}`, fits && label);
  });
  const ends = el("div.ends", el("span", clock(status.creationTime)), el("span", status.completionTime ? clock(status.completionTime) : "now"));
  return [el("div.bar.tall", segments), ends];
}
