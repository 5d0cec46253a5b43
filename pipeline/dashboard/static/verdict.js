// What is wrong with the app, worst first, and the line at the top that sums it up.

import { count, counted, dated, element, fill, identified, keyLink, select } from "./parts.js";

const STANDSTILL_SECONDS = 15;
const BEHIND_SECONDS = 30;
const FRESH_SECONDS = 6; // samples come once a second, unless Kafka keeps the worker waiting
const WARY_REJECTS = 0.05;
const BAD_REJECTS = 0.5;
const ALL_ABSTAINED = 0.98;
const UNLABELLED_ROWS = 5000;

export const isCurrent = ({ problem, loaded, samples, now }) => !problem && loaded && now / 1000 - samples.at(-1)[0] < FRESH_SECONDS;

export function showStatus(tone, ...parts) {
  const status = select("#status");
  status.className = tone;
  fill(status, [identified(element("span", "", ...parts), "status")]);
}

function* inputProblems({ samples, outcomes: { answered = 0, abstained = 0, rejected = 0 }, rejects, rows_without_labels, input_drifts }, rate) {
  const [time, done, lag] = samples.at(-1);
  const [waitingSince] = samples.find((sample) => sample[1] === done && sample[2] > 0) ?? [time];
  if (time - waitingSince > STANDSTILL_SECONDS) yield ["bad", "Records wait and none is answered", ["See the workers' logs."]];
  else if (rate && lag > BEHIND_SECONDS * rate) yield ["wary", `${count(lag / rate)} s of work is waiting`, []];
  const records = answered + abstained + rejected;
  if (rejected > WARY_REJECTS * records) {
    const tone = rejected > BAD_REJECTS * records ? "bad" : "wary";
    yield [tone, `${count(rejected)} of the last ${counted(records, "record")} were rejected`, [rejects[0].reason]];
  }
  if (abstained > ALL_ABSTAINED * (answered + abstained)) {
    yield ["wary", "Every row gets an abstention", ["Either no label has been learnt, or the rows lack their model's features. Check which field holds the label."]];
  } else if (rows_without_labels >= UNLABELLED_ROWS) {
    yield ["wary", "Nothing is being learnt", [`No label came with the last ${counted(rows_without_labels, "row")}.`]];
  }
  for (const { scope, key, partition, message, time } of input_drifts.latest) {
    const where = scope === "key" ? keyLink({ name: key, partition }) : `Partition ${partition}`;
    yield ["wary", "The input has changed", [where, `, since ${dated(time)}: ${message}`]];
  }
  const unlisted = input_drifts.count - input_drifts.latest.length;
  if (unlisted) yield ["wary", "The input has changed", [`Also for ${count(unlisted)} more.`]];
}

function* modelProblems({ summary: { failing, fallen }, positives }) {
  const links = ({ count: all, keys }) => [...keys.flatMap((key) => [keyLink(key), " "]), all > keys.length ? "and more" : ""];
  if (failing.count) yield ["wary", `Recall of ${positives.join(" or ")} has fallen, or is zero, for ${counted(failing.count, "key")}`, links(failing)];
  if (fallen.count) yield ["wary", `Accuracy has fallen for ${counted(fallen.count, "key")}`, links(fallen)];
}

function withoutProblems({ samples, summary, outcomes }, rate) {
  if (!rate && samples.at(-1)[2]) return ["wary", "Records are waiting"];
  if (summary.accuracy === null) return ["", outcomes.answered ? "Answering; no accuracy is known yet" : "Waiting for input"];
  return ["good", rate ? "Keeping up, and accuracy holds" : "Idle: no input is waiting"];
}

export function showVerdict(state, rate) {
  const known = isCurrent(state) && rate !== undefined;
  const problems = known ? [...inputProblems(state, rate), ...modelProblems(state)].sort(([a], [b]) => a.localeCompare(b)) : [];
  const row = ([tone, headline, details], index) => identified(element("li", tone, element("b", "", headline), element("span", "", ...details)), index);
  fill(select("#problems ol"), problems.map(row));
  if (state.problem) showStatus("bad", state.problem);
  else if (state.loaded && !isCurrent(state)) showStatus("wary", "Waiting for Kafka");
  else if (!known) showStatus("", "Reading the latest events");
  else showStatus(...(problems[0]?.slice(0, 2) ?? withoutProblems(state, rate)));
}
