// One sweep: its leaderboard, its trials' curves, and its objective against each param.

const MOST_PARAM_PLOTS = 12;

function sweepView(name) {
  const [heading, summary, tiles, trials, scale, plots, events] = ["div.head", "div.body", "div", "div", "div.head", "div.body.plots", "div"].map((spec) => el(spec));
  const [search, curves, plotsCard] = [searchBox(), curvesPanel("Curves of the trials on this page"), card("By param", scale, plots)];
  let points = {};
  plotsCard.hidden = true;

  async function update({ revision }) {
    const { status, spec, explanation } = await api(`sweeps/${name}`);
    const [page, recent] = await Promise.all([fetchPage("trials", `sweeps/${name}/results`, filters()), api("events", { sweep: name, limit: 12 })]);
    const metric = spec.objective?.metric ?? "value";
    search.update();
    show(heading, el("h1", name), phasePills(status), faint(why(status)));
    show(summary, trialBar(status.trials, "bar.wide"), facts({
      Stale: explanation.staleBecause,
      After: links(explanation.after),
      Best: status.best && [link("job", status.best.name), ` with ${metric} ${figure(status.best.value)}`],
      Promoted: explanation.promoted && link("job", explanation.promoted),
    }));
    show(tiles, phaseTiles(status.trials));
    show(trials, leaderboard(page.items, metric), page.pager);
    show(events, eventTable(recent.items));
    const started = page.items.filter((row) => !["Pending", "Queued"].includes(row.phase) || row.trials);
    await curves.update(compared().length ? compared() : started.flatMap((row) => row.trials ?? row.name), metric);
    if (points.revision !== revision) points = { revision, ...(await api(`sweeps/${name}/plot`)) };
    await drawParams(metric);
  }

  async function drawParams(metric) {
    const varied = Object.entries(points.params).filter(([, typed]) => new Set(typed).size > 1).slice(0, MOST_PARAM_PLOTS);
    plotsCard.hidden = !varied.length;
    show(scale, scaleChoice());
    if (plots.children.length !== varied.length) plots.replaceChildren(...varied.map(() => el("div")));
    for (const [at, [param, typed]] of varied.entries()) await drawParam(plots.children[at], param, typed, points, metric);
  }
  const nodes = [heading, el("section.card", summary), tiles, card("Trials", search.node, trials), curves.node, plotsCard, card("Events", null, events)];
  return { title: name, nodes, update };
}

function leaderboard(rows, metric) {
  const params = [...new Set(rows.flatMap((row) => Object.keys(row.params)))];
  const value = (row) => row.value !== null && figure(row.value) + (row.trials ? ` ± ${figure(row.spread ?? 0, 3)}, ${row.count} of ${row.trials.length}` : "");
  const remarks = (row) => faint([row.code && `code ${row.code}`, row.problem].filter(Boolean).join("; "));
  const cells = (row) => [row.name, compareBox(row.name), row.rank, link("job", row.name), pill(row.phase), value(row), ...params.map((each) => row.paramsAsTyped[each]), remarks(row)];
  return table(["", "Rank", "Trial", "Phase", metric, ...params, ""], rows.map(cells), "No trial matches.");
}
