// Every sweep and Job, with filters.

function overview() {
  const query = { phase: "", q: "", offset: 0, limit: PAGE_SIZE };
  const [tiles, sweeps, jobs, events] = [el("div"), el("div"), el("div"), el("div")];
  const oninput = (event) => { Object.assign(query, { q: event.target.value.trim().toLowerCase(), offset: 0 }); refresh(); };
  const search = el("input", { type: "search", placeholder: "Filter by name", ariaLabel: "Filter by name", oninput });

  async function update(status) {
    const [someJobs, allSweeps, recent] = await Promise.all([api("jobs", query), api("sweeps"), api("events", { limit: 8 })]);
    const matching = allSweeps.items.filter(({ metadata, status }) => metadata.name.includes(query.q) && (!query.phase || status.trials[query.phase]));
    const ifEmpty = query.phase || query.q ? "No Job outside a sweep matches." : "No Jobs yet. ctl apply specs/ adds some.";
    show(tiles, phaseTiles(status.jobs, query));
    show(jobs, table(["Name", "Phase", "History", "Attempts", "Age", "Why"], someJobs.items.map(jobRow), ifEmpty), pager(query, someJobs.total));
    show(sweeps, matching.length ? card("Sweeps", null, table(["Name", "Phase", "Progress", "Done", "Best", "Why"], matching.map(sweepRow))) : null);
    show(events, eventTable(recent.items));
  }
  return { title: "ctl", nodes: [tiles, card("Jobs", search, jobs), sweeps, card("Recent events", null, events)], update };
}

function jobRow({ metadata, status }) {
  const age = span(seconds() - seconds(status.creationTime));
  return [link("job", metadata.name), pill(status.phase), timeline(status, "bar"), status.attempts.length, faint(age), faint(why(status))];
}

function sweepRow({ metadata, status }) {
  return [link("sweep", metadata.name), pill(status.phase), progressBar(status.trials, "bar"), doneOf(status.trials), status.best ? figure(status.best.value) : "", faint(why(status))];
}
