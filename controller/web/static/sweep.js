// One sweep: its progress, its leaderboard, and the objective against each param.

function sweepView(name) {
  const query = { phase: "", offset: 0, limit: PAGE_SIZE };
  const [heading, tiles, progress, plots, board] = [el("div.head"), el("div"), el("div.body"), el("div"), el("div")];
  let plotted = "";

  async function update() {
    const [{ spec, status }, results] = await Promise.all([api(`sweeps/${name}`), api(`sweeps/${name}/results`, query)]);
    const metric = spec.objective?.metric ?? "value";
    const best = status.best && `best ${metric}: ${figure(status.best.value)} (${spec.objective.goal ?? "minimize"})`;
    show(heading, el("h1", name), pill(status.phase), faint(why(status)));
    show(progress, progressBar(status.trials, "bar.wide"), el("div.ends", el("span", `${doneOf(status.trials)} trials done`), el("span", best)));
    show(tiles, phaseTiles(status.trials, query));
    show(board, leaderboard(results.items, metric), pager(query, results.total));

    const state = JSON.stringify([status.trials.Succeeded, status.best, status.generation, innerWidth, tone("text")]);
    if (state === plotted) return;
    plotted = state;
    const data = await api(`sweeps/${name}/plot`);
    const figures = Object.keys(data.params).map((param) => el("figure", el("canvas", { role: "img", ariaLabel: `${metric} against ${param}` }), el("figcaption", param)));
    plots.replaceChildren(...(figures.length ? [card(`${metric} against each param`, null, el("div.body.plots", figures))] : []));
    Object.values(data.params).forEach((column, at) => scatter(figures[at].firstChild, column, data));
  }
  return { title: name, nodes: [heading, el("section.card", progress), tiles, plots, card("Leaderboard", null, board)], update };
}

function progressBar(trials, style) {
  const order = ["Succeeded", "Failed", "Cancelled", "Running", "Suspended", "Queued", "Pending"];
  const colour = (phase) => (phase === "Queued" || phase === "Pending" ? "waiting" : phase);
  return el(`div.${style}`, order.filter((phase) => trials[phase]).map((phase) => segment(colour(phase), trials[phase], `${count(trials[phase])} ${phase}`)));
}

function doneOf(trials) {
  const total = Object.values(trials).reduce((sum, each) => sum + each, 0);
  return `${count(trials.Succeeded + trials.Failed + trials.Cancelled)} of ${count(total)}`;
}

function leaderboard(items, metric) {
  const params = [...new Set(items.flatMap((item) => Object.keys(item.params)))];
  const written = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value ?? ""));
  const rows = items.map((item) => [
    item.rank ?? "", link("job", item.name), pill(item.phase), item.value === null ? "" : el("b", figure(item.value)),
    ...params.map((param) => el("span.mono", written(item.params[param]))), faint(item.problem),
  ]);
  return table(["#", "Trial", "Phase", metric, ...params, ""], rows, "No trial matches.");
}

// A theme's colour, as a canvas needs it.
function tone(name) {
  const probe = document.body.appendChild(el("i"));
  probe.style.color = `var(--${name})`;
  const colour = getComputedStyle(probe).color;
  probe.remove();
  return colour;
}

// Maps values to 0..1. Text and a few distinct numbers go by category, and numbers that span decades by logarithm.
function axis(column, mostCategories) {
  const distinct = [...new Set(column)];
  const numeric = distinct.every((each) => each !== "" && Number.isFinite(Number(each)));
  if (!numeric || distinct.length <= mostCategories) {
    distinct.sort(numeric ? (a, b) => a - b : undefined);
    const places = new Map(distinct.map((each, at) => [each, (at + 0.5) / distinct.length]));
    const ticks = distinct.filter((_, at) => at % Math.ceil(distinct.length / 7) === 0);
    return { place: (each) => places.get(each), ticks, label: (each) => (numeric && each.length > 9 ? figure(Number(each)) : String(each).slice(0, 9)) };
  }
  const [low, high] = distinct.reduce(([min, max], each) => [Math.min(min, each), Math.max(max, each)], [Infinity, -Infinity]);
  const isLog = low > 0 && high / low >= 100;
  const scale = isLog ? Math.log10 : Number;
  const [from, to] = [scale(low), scale(high)];
  const rough = (to - from) / 5, decade = 10 ** Math.floor(Math.log10(rough));
  const step = isLog ? Math.ceil(rough) : decade * [1, 2, 5, 10].find((multiple) => multiple * decade >= rough);
  const ticks = Array.from({ length: 8 }, (_, at) => (Math.ceil(from / step) + at) * step).filter((each) => each <= to);
  return { place: (each) => 0.05 + (0.9 * (scale(each) - from)) / (to - from), ticks: isLog ? ticks.map((each) => 10 ** each) : ticks, label: figure };
}

function scatter(canvas, column, { names, values }) {
  const [width, height, left, bottom] = [canvas.clientWidth, canvas.clientHeight, 52, 22];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  const [across, up] = [axis(column, 7), axis(values, 1)];
  const x = (each) => left + across.place(each) * (width - left);
  const y = (each) => (1 - up.place(each)) * (height - bottom);
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "11px Inter, system-ui, sans-serif", textBaseline: "middle", textAlign: "right", fillStyle: tone("faint"), strokeStyle: tone("line") });
  for (const tick of up.ticks) {
    pen.fillText(figure(tick), left - 8, y(tick));
    pen.strokeRect(left, Math.round(y(tick)) + 0.5, width, 0);
  }
  pen.textAlign = "center";
  for (const tick of across.ticks) pen.fillText(across.label(tick), x(tick), height - 8);

  const dots = values.map((value, at) => [x(column[at]), y(value)]);
  const dot = ([cx, cy], radius) => { pen.beginPath(); pen.arc(cx, cy, radius, 0, 2 * Math.PI); pen.fill(); };
  const crowded = dots.length > 500;
  Object.assign(pen, { fillStyle: tone("blue"), globalAlpha: crowded ? 0.25 : 0.6 });
  dots.slice(1).forEach((each) => dot(each, crowded ? 2 : 4));
  Object.assign(pen, { fillStyle: tone("green"), globalAlpha: 1 });
  dot(dots[0], 6);

  const under = (event) => dots.findIndex(([cx, cy]) => Math.hypot(cx - event.offsetX, cy - event.offsetY) < 7);
  canvas.onmousemove = (event) => {
    const at = under(event);
    canvas.title = at < 0 ? "" : `${names[at]}: ${figure(values[at])}`;
    canvas.style.cursor = at < 0 ? "" : "pointer";
  };
  canvas.onclick = (event) => { if (under(event) >= 0) location.hash = `#/job/${names[under(event)]}`; };
}
