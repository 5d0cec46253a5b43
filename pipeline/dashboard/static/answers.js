// What the models are answering, which is known before any label comes: shares, expectations and flagged rows.

import { counted, dated, element, fill, identified, keyLink, percent, select, sum } from "./parts.js";

const CLASSES_LISTED = 6;

/** A mean over the items that have the figure, or null. */
function mean(items, figure, weight) {
  const known = items.filter((item) => item[figure] != null);
  const total = sum(known, weight);
  return total ? sum(known, (item) => item[figure] * weight(item)) / total : null;
}

/** The lines that describe some `answers` events together. The positive labels come first. */
export function describeAnswers(events, positives) {
  if (!events.length) return [];
  const rows = sum(events, (event) => event.rows);
  const overall = (figure) => percent(mean(events, figure, (event) => event.rows));
  const entries = events.flatMap((event) => event.classes.map((entry) => ({ ...entry, rows: entry.share * event.rows })));
  const classes = [...new Set(entries.map(({ label }) => label))].map((label) => entries.filter((entry) => entry.label === label));
  const rank = (group) => (positives.includes(group[0].label) ? Infinity : sum(group, (entry) => entry.rows));
  const line = (group) => {
    const [precision, recall] = ["expected_precision", "expected_recall"].map((figure) => percent(mean(group, figure, (entry) => entry.rows || 1), 0));
    const text = ` ${percent(sum(group, (entry) => entry.rows) / rows, 2)} of the answers; expected precision ${precision}, recall ${recall}`;
    return element("p", "", element("b", "", String(group[0].label)), text);
  };
  const summary = `Of the last ${counted(rows, "row")}: expected accuracy ${overall("expected_accuracy")}, abstentions ${overall("abstention_rate")}, missing features ${overall("missing_rate")}.`;
  return [...classes.sort((a, b) => rank(b) - rank(a)).slice(0, CLASSES_LISTED).map(line), element("p", "muted", summary)];
}

export function showAnswers({ answers, positives, flagged }) {
  fill(select("#answers div"), describeAnswers(answers, positives));
  const reason = ({ feature, value, detail }) => element("li", "", element("b", "", feature), ` ${value ?? "missing"}${detail ? `: ${detail}` : ""}`);
  const row = ({ time, key, partition, offset, id, prediction, score, confidence, reasons }) => {
    const why = reasons?.length ? element("ol", "", ...reasons.map(reason)) : element("span", "muted", reasons ? "None stands out" : "Give the route explain = 3");
    const cells = [dated(time), keyLink({ name: key, partition }), id ?? `offset ${offset}`, `${prediction}, ${percent(score ?? confidence, 0)}`, why];
    return identified(element("tr", "", ...cells.map((cell) => element("td", "", cell))), `${partition}-${offset}`);
  };
  fill(select("#flagged tbody"), flagged.map(row));
}
