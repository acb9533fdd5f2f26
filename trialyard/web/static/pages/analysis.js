// What the trials say about the parameters, the objectives and the workers.

import { isReport, of, watch } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { curvesFigure } from "../plots/curves.js";
import { parallel } from "../plots/parallel.js";
import { plot, preload } from "../plots/plot.js";
import { paretoFigure, scoreFigure } from "../plots/scores.js";
import { lanesOf, timelineFigure } from "../plots/timeline.js";
import { hrefWith, setQuery } from "../route.js";
import { bar, card, empty, hint, logScale, select, when } from "../widgets.js";

const TICK_S = 5; // the bars of running trials grow this often
const NO_RESULT = "No trial has a result yet.";

export function analysisPage(id, query) {
  preload();
  const experiment = watch(of(id)).data?.experiment;
  const tuned = !experiment?.suite;
  const replies = {
    curves: watch(of(id, ["curves"], { metric: query.get("metric"), trials: query.get("trials") })),
    points: tuned && watch(of(id, ["points"])),
    timeline: watch(of(id, ["timeline"], { last: query.get("last") })),
    pareto: experiment?.objectives.length > 1 && watch(of(id, ["pareto"])),
  };
  // It takes the server longest, so it is asked for last.
  const importance = tuned && (replies.points.data ? watch(of(id, ["importance"])) : replies.points);
  const clock = experiment?.state === "running" ? TICK_S * Math.floor(Date.now() / 1000 / TICK_S) : 0;
  return analysisCards(id, { ...replies, importance }, query, clock);
}

export function analysisCards(id, { curves, points, importance, pareto, timeline }, query, clock = 0) {
  const objectives = points?.data?.objectives ?? [];
  const goal = Math.max(
    0,
    objectives.findIndex(({ metric }) => metric === query.get("objective")),
  );
  const goalChoice =
    objectives.length > 1 &&
    select(
      "Objective",
      objectives.map(({ metric }) => metric),
      objectives[goal].metric,
      (objective) => setQuery({ objective }),
    );
  const ofPoints = (describe) => when(points, (data) => (data.sequence.length ? describe(data) : empty(NO_RESULT)));
  const sample =
    points?.data?.sequence.length < points?.data?.total &&
    `${count(points.data.sequence.length)} of ${plural(points.data.total, "result")}`;
  const { log, toggle } = logScale("scores", points?.data?.values[goal] ?? []);
  return [
    pareto && paretoCard(id, pareto, query),
    h(
      "div.columns",
      { class: importance && "lopsided" },
      curvesCard(id, curves, query),
      importance && importanceCard(importance),
    ),
    points && [
      card(
        "Parallel coordinates",
        { note: sample, tools: goalChoice },
        ofPoints((data) => parallel(id, data, goal)),
      ),
      card(
        "Score against each parameter",
        { note: sample, tools: toggle },
        ofPoints((data) => scores(id, data, goal, log)),
      ),
    ],
    timelineCard(id, timeline, query, clock),
  ];
}

function curvesCard(id, reply, query) {
  const { metric, metrics = [], curves = [], total } = reply.data ?? {};
  const { log, toggle } = logScale(
    "curves",
    curves.flatMap(({ value }) => value),
  );
  const tools = [
    query.has("trials") && h("a.small", { href: hrefWith({ trials: null }) }, "Show all trials"),
    metrics.length > 1 && !isReport && select("Metric", metrics, metric, (name) => setQuery({ metric: name })),
    toggle,
  ];
  const note = curves.length < total && `${count(curves.length)} of ${plural(total, "trial")}`;
  return card(
    "Learning curves",
    { note, tools },
    when(reply, (data) =>
      curves.length
        ? plot("Learning curves", curvesFigure, [id, data, log, query.has("trials")], { key: `${metric} ${log}` })
        : empty(
            "There are no intermediate results. A trial sends one with ",
            h("code", "trial.report(step=3, loss=0.4)"),
            ".",
          ),
    ),
  );
}

function importanceCard(reply) {
  const points = (share) => `${Math.round(100 * share)}%`;
  const row = ({ name, share, low, high, sure }) => [
    h("span", name),
    bar([["accent", share]], 1, name),
    h("span.number", !sure && hint(`unsure: ${points(low)} to ${points(high)} · `), points(share)),
  ];
  const { shares, metric, trials } = reply.data ?? {};
  return card(
    "Importance",
    { note: shares?.length > 0 && `for ${metric}, from ${plural(trials, "trial")}` },
    when(reply, (data) => (shares.length ? h("div.shares", shares.map(row)) : empty(data.note))),
  );
}

function scores(id, points, goal, log) {
  const one = ({ name }, index) =>
    plot(`Score against ${name}`, scoreFigure, [id, points, index, goal, log], {
      height: 220,
      key: `${name} ${goal} ${log}`,
    });
  return points.params.length ? h("div.multiples", points.params.map(one)) : empty("There are no parameters.");
}

function paretoCard(id, reply, query) {
  const names = reply.data?.objectives.map(({ metric }) => metric) ?? [];
  const [x, y] = ["x", "y"].map((axis, index) =>
    names.includes(query.get(axis)) ? names.indexOf(query.get(axis)) : index,
  );
  const tools = names.length > 2 && [
    select("Across", names, names[x], (name) => setQuery({ x: name })),
    select("Up", names, names[y], (name) => setQuery({ y: name })),
  ];
  const note = reply.data?.front.total > 0 && `${plural(reply.data.front.total, "trial")} that no other beats`;
  return card(
    "Pareto front",
    { note, tools },
    when(reply, (data) =>
      data.front.total ? plot("Pareto front", paretoFigure, [id, data, x, y], { key: `${x} ${y}` }) : empty(NO_RESULT),
    ),
  );
}

function timelineCard(id, reply, query, clock) {
  const { first, last, total, bars } = reply.data ?? {};
  const partial = bars?.length > 0 && last - first + 1 < total;
  const later = 2 * last - first + 1;
  const go = (label, to, possible) =>
    h("a.button", { href: hrefWith(possible ? { last: to } : {}), "aria-disabled": !possible }, label);
  const tools = partial &&
    !isReport && [go("Earlier", first - 1, first > 0), go("Later", later < total - 1 ? later : null, last < total - 1)];
  return card(
    "Timeline",
    { note: partial && `trials ${count(first)} to ${count(last)}`, tools },
    when(reply, (data) => {
      if (!bars.length) return empty("No trial has started yet.");
      const height = Math.min(90 + 24 * lanesOf(bars).length, 600);
      return plot("Timeline", timelineFigure, [id, data, clock], { height, key: query.has("last") ? first : "latest" });
    }),
  );
}
