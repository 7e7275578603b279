// Everything at once: Jobs, Sweeps, the curves of those chosen, and the latest events.

function overview() {
  const [tiles, jobs, sweeps, events] = [el("div"), el("div"), el("div"), el("div")];
  const [search, curves] = [searchBox(), curvesPanel("Compared")];

  async function update(status) {
    const [jobPage, sweepPage, recent] = await Promise.all([
      fetchPage("jobs", "jobs", { sweep: "*", ...filters() }),
      fetchPage("sweeps", "sweeps", filters()),
      api("events", { limit: 12 }),
    ]);
    search.update();
    show(tiles, phaseTiles(status.jobs));
    show(jobs, table(["", "Name", "Phase", "Progress", "Attempts", "Age", ""], jobPage.items.map(jobRow), "No Job matches."), jobPage.pager);
    show(sweeps, table(["Name", "Phase", "Trials", "Best", ""], sweepPage.items.map(sweepRow), "No Sweep matches."), sweepPage.pager);
    show(events, eventTable(recent.items));
    await curves.update(compared());
  }
  return { title: "ctl", nodes: [tiles, card("Jobs", search.node, jobs), curves.node, card("Sweeps", null, sweeps), card("Events", null, events)], update };
}

function jobRow({ metadata: { name }, status }) {
  const age = duration(seconds() - seconds(status.creationTime));
  return [name, compareBox(name), link("job", name), phasePills(status), progressText(status), status.attempts.length, faint(age), faint(why(status))];
}

function sweepRow({ metadata: { name }, status }) {
  return [name, link("sweep", name), phasePills(status), trialBar(status.trials, "bar"), status.best && figure(status.best.value), faint(why(status))];
}

function trialBar(counts, style) {
  return el(`div.${style}`, PHASES.filter((phase) => counts[phase]).map((phase) => segment(phase, counts[phase], `${count(counts[phase])} ${phase}`)));
}
