// One key's model.

import { classColour, drawCharts } from "./charts.js";
import { describeAnswers } from "./answers.js";
import { bytes, clipped, count, dated, element, fill, keyName, percent, ratio, select } from "./parts.js";

const CONCEPT_COLOURS = ["#b4cdfb", "#fbd99b", "#a5e3d7", "#d9c2f5", "#f7c1d9", "#cfe5a2", "#a9dff5", "#e3cdb8"];
let drawn;

function toned(node, tone) {
  node.style.setProperty("--tone", tone);
  return node;
}

function conceptChip(concept, text = concept) {
  const chip = toned(element("span", "concept", text), CONCEPT_COLOURS[concept % CONCEPT_COLOURS.length]);
  return Object.assign(chip, { title: `concept ${concept}` });
}

function conceptStrip(key) {
  const spans = [];
  for (const [n, concept] of key.concepts) {
    if (concept !== spans.at(-1)?.concept) spans.push({ concept, from: spans.length ? n : key.start });
  }
  return spans.map(({ concept, from }, index) => {
    const share = Math.max(0, (spans[index + 1]?.from ?? key.n) - from) / (key.n - key.start || 1);
    const chip = conceptChip(concept, share > 0.02 ? concept : "");
    chip.style.flexGrow = 1000 * share;
    return chip;
  });
}

function describe(event) {
  if (!["drift", "recurrence", "new_concept"].includes(event.type)) return event.message ?? "";
  if (event.type === "drift") {
    const { accuracy_before: before, accuracy_after: after, began } = event;
    const [errors, share] = event.among === "rare_classes" ? ["Misses of a rare class", "The share of a rare class's rows that stood out"] : ["Errors", "Accuracy"];
    const change = before == null || after == null ? `${errors} rose` : `${share} went from ${percent(before, 0)} to ${percent(after, 0)}`;
    return began == null ? change : `${change}, beginning at label ${count(began)}`;
  }
  const verdict = event.type === "new_concept" ? "is new" : event.concept === event.previous ? "still fits" : "is back";
  const similarity = event.similarity == null ? "" : ` (${percent(event.similarity, 0)} alike)`;
  const shifts = (event.features ?? []).slice(0, 3).map(({ name, before, after }) => `${name} ${percent(before, 0)} → ${percent(after, 0)}`);
  return `Concept ${event.concept} ${verdict}${similarity}${shifts.length ? `. Importance: ${shifts.join(", ")}` : ""}`;
}

function eventRows(key) {
  const rows = key.marks.toReversed().map((event) => {
    const kind = element("span", `mark ${event.type}`, event.type.replaceAll("_", " "));
    const when = element("time", "", `${dated(event.time)} · ${event.type === "input_drift" ? "row" : "label"} ${count(event.n)}`);
    return element("li", "", kind, element("span", "", describe(event)), when);
  });
  return rows.length ? rows : [element("li", "muted", "None yet.")];
}

function memory(latest) {
  const { concepts = [], ...stores } = latest?.memory ?? {};
  const parts = Object.entries(stores).map(([kind, size]) => element("p", "", element("b", "", count(size)), ` stored ${kind}`));
  if (concepts.length) {
    parts.push(element("p", "", "Known concepts"));
    parts.push(element("div", "chips", ...concepts.toSorted((a, b) => a - b).map((concept) => conceptChip(concept))));
  }
  return parts.length ? parts : [element("p", "muted", latest ? "Nothing from the past." : "Not reported yet.")];
}

function classLegend(key) {
  const some = key.classes > key.recalls.length ? `, for the ${key.recalls.length} commonest of ${key.classes}` : "";
  const entries = key.recalls.map(({ label, recall }, index) => {
    const last = key.positive && index === 0 ? null : recall.findLast((share) => share != null); // one event has too few of a rare class
    return toned(clipped("span", last == null ? label : `${label} ${percent(last)}`, "line"), classColour(index));
  });
  return [element("h3", "", `Recall by class${some}`), ...entries];
}

/** What stands in place of a key: why the one that was asked for is not there, or how to send a first record. */
function withoutKey({ loaded, summary, keys, app, topic, metrics_every }, query) {
  if (!loaded) return [];
  if (query.has("key")) {
    const rule = `Its first comes within ${count(metrics_every)} labels, and a key that has long been silent is forgotten.`;
    return [element("p", "", `No key named “${query.get("key")}” has given an event. ${rule}`)];
  }
  if (summary.count || keys.found) return [element("p", "", "Choose a key to see its model.")];
  return [
    element("p", "", "No model has reported yet. This app reads JSON from the topic ", element("b", "", topic), ". Unless a route says otherwise, a record is"),
    element("pre", "", '{"x": {"amount": 12.5, "country": "NL"}, "y": "ok"}'),
    element("p", "", "To send it a synthetic stream, run this with the worker's Kafka settings:"),
    element("pre", "", `driftwell replay sine1-abrupt --app ${app}`),
  ];
}

function positiveFigures({ label, rows, caught, flagged }) {
  return {
    [`Recall of ${label}`]: `${ratio(caught, rows)} (${count(caught)} of ${count(rows)})`,
    Precision: `${ratio(caught, flagged)} (${count(caught)} of ${count(flagged)})`,
  };
}

export function showKey(state, query) {
  const { key } = state;
  select("#key").classList.toggle("shown", Boolean(key));
  if (!key) return fill(select("#key .empty"), withoutKey(state, query));
  const title = select("#key h2");
  if (title.title !== keyName(key.name, key.partition)) title.replaceWith(clipped("h2", keyName(key.name, key.partition)));
  const figures = {
    ...(key.positive && positiveFigures(key.positive)),
    Accuracy: percent(key.accuracy),
    Abstained: percent(key.latest?.abstention_rate),
    Labels: count(key.n),
    Concept: key.concepts.at(-1)?.[1] ?? "–",
    Size: key.latest ? bytes(key.latest.model_bytes) : "–",
    Partition: key.partition,
  };
  const pair = ([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value));
  fill(select("#key dl"), Object.entries(figures).map(pair));
  fill(select("#concepts div"), conceptStrip(key));
  fill(select("#classes"), classLegend(key));
  fill(select("#events ol"), eventRows(key));
  fill(select("#key-answers div"), describeAnswers(key.answers ? [key.answers] : [], state.positives));
  fill(select("#memory div"), memory(key.latest));
  const version = [key.id, key.n, key.marks.length, matchMedia("(prefers-color-scheme: dark)").matches].join();
  if (version !== drawn) drawCharts(key);
  drawn = version;
}
