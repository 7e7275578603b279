// Curves and scatter plots, by Plotly, which is fetched when the first one is drawn.

const MOST_CURVES = 25;
let plotlyLoading;

// Plotly takes some tags in its labels for markup.
const plotText = (words) => String(words).replaceAll("&", "&amp;").replaceAll("<", "&lt;");

async function draw(node, traces, layout) {
  plotlyLoading ??= new Promise((onload, reject) => {
    const onerror = () => reject((plotlyLoading = undefined, new TypeError("Plotly did not load")));
    document.head.append(el("script", { src: `plotly.js?${new URLSearchParams({ token })}`, onload, onerror }));
  });
  await plotlyLoading;
  const color = getComputedStyle(document.body).color;
  const drawn = JSON.stringify([traces, layout, color, setting("scale")]);
  if (node.drawn === drawn) return;
  node.drawn = drawn;
  const axis = { gridcolor: "#8883", zeroline: false, automargin: true };
  await Plotly.react(node, traces, {
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis, type: setting("scale") === "log" ? "log" : "linear" },
    uirevision: `${layout.yaxis.title.text} ${setting("scale")}`,
    font: { color }, paper_bgcolor: "#0000", plot_bgcolor: "#0000", height: 320,
    margin: { t: 24, r: 12, b: 40, l: 50 }, legend: { orientation: "h", y: -0.25 },
  }, { responsive: true, displayModeBar: false });
}

const scaleChoice = () => choice("Scale", "scale", [["", "Linear scale"], ["log", "Log scale"]]);

function curvesPanel(title) {
  const [controls, plot] = [el("div.head"), el("div.curves")];
  const node = card(title, controls, plot);
  node.hidden = true;

  async function update(names, preferred) {
    const fetchOne = async (name) => ({ name, ...(await api(`jobs/${name}/metrics`, { points: names.length > 1 ? 300 : 2000 })) });
    const found = await Promise.all(names.slice(0, MOST_CURVES).map((name) => fetchOne(name).catch(unlessMissing)));
    const runs = found.filter(Boolean);
    const metrics = [...new Set(runs.flatMap((run) => Object.keys(run.curves)))];
    node.hidden = !metrics.length;
    if (node.hidden) return;
    const metric = [setting("metric"), preferred, ...runs.map((run) => run.main), metrics[0]].find((each) => metrics.includes(each));
    show(controls, choice("Metric", "metric", metrics.map((each) => [each, each]), metric), scaleChoice());
    const traces = runs.filter((run) => Object.hasOwn(run.curves, metric)).map(({ name, curves }) => ({
      name,
      x: curves[metric].map(([step]) => step),
      y: curves[metric].map(([, value]) => (typeof value === "number" ? value : null)),
      mode: curves[metric].length < 30 ? "lines+markers" : "lines",
      hoverlabel: { namelength: -1 },
    }));
    const shapes = (names.length > 1 ? [] : runs[0].restarts).map(({ attempt, step }) => ({
      type: "line", x0: step, x1: step, y0: 0, y1: 1, yref: "paper", line: { dash: "dot", width: 1, color: "#a86400" },
      label: { text: `attempt ${attempt}`, textposition: "end", textangle: 0, yanchor: "bottom", font: { size: 11 } },
    }));
    await draw(plot, traces, { shapes, showlegend: names.length > 1, xaxis: { title: { text: "step" } }, yaxis: { title: { text: plotText(metric) } } });
  }
  return { node, update };
}

function unlessMissing(error) {
  if (!(error instanceof Missing)) throw error;
}

// The objective against one param. Numbers get an axis, unless two that were typed differently would coincide.
function drawParam(node, name, typed, { names, values }, metric) {
  const numbers = typed.map((each) => (each.trim() ? Number(each) : NaN));
  const isNumeric = numbers.every((each) => Math.abs(each) < 1e15) && new Set(numbers).size === new Set(typed).size;
  const [least, most] = [numbers.reduce((a, b) => Math.min(a, b)), numbers.reduce((a, b) => Math.max(a, b))];
  const type = !isNumeric ? "category" : least > 0 && most / least >= 50 ? "log" : "linear";
  const text = names.map((each, at) => `${each}: ${plotText(typed[at])}`);
  const trace = { x: isNumeric ? numbers : typed.map(plotText), y: values, text, mode: "markers", hovertemplate: "%{text}<br>%{y}<extra></extra>" };
  return draw(node, [trace], { xaxis: { type, title: { text: plotText(name) } }, yaxis: { title: { text: plotText(metric) } } });
}
