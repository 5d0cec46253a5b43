// The app as a whole: the tiles, the list of keys, the warnings and the rejects.

import { showAnswers } from "./answers.js";
import { addressOf, ago, clipped, count, counted, dated, element, fill, identified, keyName, percent, ratio, select, sparkline, sum } from "./parts.js";
import { isCurrent, showVerdict } from "./verdict.js";

const SMOOTHED = 4; // samples, because offsets move a commit at a time

function rates(samples) {
  return samples.slice(1).map(([time, done], index) => {
    const [earlier, doneEarlier] = samples[Math.max(0, index + 1 - SMOOTHED)];
    return Math.max(0, done - doneEarlier) / (time - earlier);
  });
}

function tile(id, figure, note, { trend, wary, hidden = false } = {}) {
  select(`#${id}`).hidden = hidden;
  Object.assign(select(`#${id} strong`), { textContent: figure, className: wary ? "wary" : "" });
  select(`#${id} p`).textContent = note;
  if (trend) fill(select(`#${id} figure`), [trend]);
}

export function showUnknownTiles() {
  for (const { id, hidden } of document.querySelectorAll(".tiles .card")) tile(id, "Unknown", "", { hidden });
  for (const figure of document.querySelectorAll(".tiles figure")) figure.replaceChildren();
}

function showTiles({ samples, summary, rejects, outcomes, rows_waiting, positives, now, recent_seconds }, speeds) {
  const lags = samples.map((sample) => sample[2]);
  const figure = (values) => (values.length ? count(values.at(-1)) : "–");
  const { rows, caught, flagged } = summary.positive;
  const positive = { hidden: !positives.length, wary: summary.failing.count };
  select("#recall h2").textContent = `Recall of ${positives.join(" or ")}`;
  tile("recall", ratio(caught, rows), `${count(caught)} of ${count(rows)} caught`, positive);
  tile("precision", ratio(caught, flagged), `${count(caught)} of ${counted(flagged, "alert")} right`, positive);
  tile("throughput", figure(speeds), "records a second, all workers", { trend: sparkline(speeds, 0, 1.2 * Math.max(...speeds, 1)) });
  tile("lag", figure(lags), "records waiting", { trend: sparkline(lags, 0, Math.max(...lags, ...speeds, 1)) });
  tile("waiting", count(rows_waiting), "rows held for their labels", { hidden: !rows_waiting });
  tile("accuracy", percent(summary.accuracy), `of ${counted(summary.count, "key")}; lowest ${percent(summary.lowest)}`);
  tile("drifted", counted(summary.drifted, "key"), `in the last ${recent_seconds / 60} minutes`);
  const records = sum(Object.values(outcomes), (number) => number);
  const last = rejects.length ? `; the latest ${ago(rejects[0].time, now)}` : "";
  tile("rejected", count(outcomes.rejected ?? 0), `of the last ${counted(records, "record")}${last}`, { wary: outcomes.rejected });
}

function showKeys({ keys, key: chosen, now, loaded, positives, metrics_every, recent_seconds }) {
  const rows = keys.rows.map((key) => {
    const recent = key.drifted !== null && now - key.drifted < 1000 * recent_seconds;
    const figure = key.positive ? `${count(key.positive.caught)} of ${count(key.positive.rows)}` : percent(key.accuracy);
    const row = element(
      "tr",
      key.id === chosen?.id ? "chosen" : "",
      element("td", "", clipped("button", keyName(key.name, key.partition))),
      element("td", "", sparkline(key.trend, Math.min(0.5, ...key.trend), 1)),
      element("td", key.fallen || key.failing ? "wary" : "", key.gone ? "no model" : figure),
      element("td", recent ? "recent" : "muted", key.drifted === null ? "–" : ago(key.drifted, now)),
    );
    row.dataset.address = addressOf(key);
    return identified(row, key.id);
  });
  const focused = document.activeElement.closest("#keys tbody tr");
  if (focused && !keys.rows.some(({ id }) => id === focused.dataset.id)) rows.push(focused.cloneNode(true));
  fill(select("#keys tbody"), rows);
  select('[data-orders^="accuracy"]').textContent = positives.length ? "Caught" : "Accuracy";
  const listed = keys.rows.length < keys.found ? `The first ${keys.rows.length} of ${count(keys.found)} keys` : counted(keys.found, "key");
  const rule = `A key is listed from its first event, which comes within ${counted(metrics_every, "label")}.`;
  select("#keys .note").textContent = loaded ? `${listed}. ${rule}` : "";
}

function showWarnings({ warnings }) {
  const row = ({ time, partition, message }) => {
    const parts = [element("span", "mark warning", `partition ${partition}`), element("span", "", message)];
    return element("li", "", ...parts, element("time", "", dated(time)));
  };
  fill(select("#warnings ol"), warnings.map(row));
}

function showRejects({ rejects }) {
  const row = ({ time, key, partition, offset, reason, value, base64, cut }) => {
    const quoted = Object.assign(element("pre", "", value ?? "(a tombstone)"), { tabIndex: 0 });
    const notes = [base64 && "Base64, since it is not UTF-8", cut && "Cut short"].filter(Boolean).map((note) => element("p", "muted", note));
    const texts = [dated(time), keyName(key, partition), `partition ${partition}, offset ${offset}`, reason];
    const cells = [...texts.map((text) => element("td", "", text)), element("td", "", quoted, ...notes)];
    return identified(element("tr", "", ...cells), `${partition}-${offset}`);
  };
  fill(select("#rejects tbody"), rejects.map(row));
}

export function showOverview(state) {
  const speeds = rates(state.samples);
  document.title = `${state.app} · Driftwell`;
  select("#app").textContent = `app ${state.app}`;
  showVerdict(state, speeds.at(-1));
  if (isCurrent(state)) showTiles(state, speeds);
  else showUnknownTiles();
  showAnswers(state);
  showKeys(state);
  showWarnings(state);
  showRejects(state);
}
