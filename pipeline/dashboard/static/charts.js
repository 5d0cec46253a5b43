// The charts of a key. Plotly reads some tags in its texts, so it is given numbers and no text of a user's.

const CLASS_COLOURS = ["#0e9fb5", "#e8890c", "#d6459a", "#6a8f1f", "#7a6ff0", "#a1704a"];
const SYMBOLS = { drift: "triangle-down", recurrence: "circle", new_concept: "diamond" };
const MOST_DRIFT_LINES = 40;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export const classColour = (index) => CLASS_COLOURS[index];

function line(x, y, color, name, extra = {}) {
  const hovertemplate = `%{y:.1%} ${name}<extra></extra>`;
  return { x, y, mode: x.length > 1 ? "lines" : "markers", line: { color, width: 2 }, hovertemplate, ...extra };
}

function draw(id, key, traces, range, { headroom = 0.03, labelled = false } = {}) {
  const drifts = key.marks.filter((mark) => mark.type === "drift").slice(-MOST_DRIFT_LINES);
  const upright = { yref: "paper", y0: 0, y1: 1, layer: "below" };
  const shapes = drifts.flatMap(({ n, began }) => [
    { ...upright, type: "line", x0: n, x1: n, opacity: 0.45, line: { color: colour("drift"), width: 1, dash: "dot" } },
    { ...upright, type: "rect", x0: began ?? n, x1: n, opacity: 0.1, fillcolor: colour("drift"), line: { width: 0 } },
  ]);
  const axis = { fixedrange: true, zeroline: false, ticklabeloverflow: "allow", gridcolor: colour("rule") };
  const inLabels = { tickformat: ",d", hoverformat: ",d", ticklabeloverflow: "hide past div", showspikes: false };
  const height = range[1] - range[0];
  const padded = [range[0] - 0.03 * height, range[1] + headroom * height];
  const ticks = labelled ? range : [range[0], (range[0] + range[1]) / 2, range[1]];
  const layout = {
    shapes,
    margin: { l: 68, r: 8, t: 6, b: labelled ? 22 : 6, autoexpand: false },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("rule"), font: { color: colour("text") } },
    xaxis: { ...axis, ...inLabels, range: [key.start, key.n], showgrid: false, showticklabels: labelled },
    yaxis: { ...axis, range: padded, tickformat: ".0%", tickvals: ticks, ticksuffix: " " },
  };
  Plotly.react(id, traces, layout, { displayModeBar: false, responsive: true });
}

/** From a round share below all of these, up to 100%. */
function rangeOf(shares) {
  return [Math.min(0.8, Math.floor(5 * Math.min(...shares.filter((share) => share !== null))) / 5), 1];
}

export function drawCharts(key) {
  const { n, accuracy, abstention_rate } = key.series;
  const range = rangeOf(accuracy);
  const marks = Object.entries(SYMBOLS).map(([type, symbol]) => {
    const x = key.marks.filter((mark) => mark.type === type).map((mark) => mark.n);
    const y = x.map(() => 1 + (type === "drift" ? 0.07 : 0.16) * (1 - range[0]));
    const marker = { symbol, size: 10, color: colour(type), line: { color: colour("card"), width: 1 } };
    return { x, y, marker, mode: "markers", cliponaxis: false, hoverinfo: "skip" };
  });
  draw("accuracy-chart", key, [line(n, accuracy, colour("accuracy"), "right"), ...marks], range, { headroom: 0.2 });

  const recalls = key.recalls.map(({ recall }, index) => line(n, recall, classColour(index), "", { connectgaps: true }));
  draw("recall-chart", key, recalls, rangeOf(recalls.flatMap((trace) => trace.y)));

  const abstained = line(n, abstention_rate, colour("abstention"), "abstained", { fill: "tozeroy" });
  const most = Math.ceil(10 * Math.max(0.1, ...abstention_rate)) / 10;
  draw("abstention-chart", key, [abstained], [0, most], { labelled: true });
}
