// Experiments, and the services within them, side by side.

import { watch } from "../api.js";
import { h } from "../dom.js";
import { clip, count, duration, measured, MISSING, percent, result, text } from "../format.js";
import { plot } from "../plots/plot.js";
import { raceFigure } from "../plots/progress.js";
import { href, setQuery, url } from "../route.js";
import { badge, card, cell, chip, empty, hint, link, notice, table, trialLink, when } from "../widgets.js";

export function comparePage(query) {
  const ids = [...new Set(query.getAll("id"))];
  const others =
    watch("experiments").data?.experiments.filter(({ id, state }) => !ids.includes(id) && state !== "unreadable") ?? [];
  const remove = (id) =>
    h(
      "button.chip",
      {
        key: id,
        type: "button",
        "aria-label": `Remove ${id}`,
        onclick: () => setQuery({ id: ids.filter((other) => other !== id) }),
      },
      id,
      " ×",
    );
  // With a button, since some browsers change a list's value at each arrow key.
  const onsubmit = (event) => {
    event.preventDefault();
    setQuery({ id: [...ids, event.target.elements.experiment.value] });
  };
  return h(
    "div.stack",
    { key: "compare" },
    h("h1", "Compare"),
    h(
      "form.row",
      { onsubmit },
      h("div.row", ids.map(remove)),
      others.length > 0 && [
        h(
          "select",
          { name: "experiment", "aria-label": "Experiment to add" },
          others.map(({ id, name }) => h("option", { key: id, value: id }, clip(name ? `${id} · ${name}` : id, 50))),
        ),
        h("button", "Add"),
      ],
    ),
    ids.length
      ? when(watch(url(["compare"], { id: ids })), (comparison) => comparisonCards(comparison, query))
      : h(
          "section.card",
          empty(h("h2", "Nothing to compare yet"), "Add experiments above. One alone has its services compared."),
        ),
  );
}

export function comparisonCards({ experiments, services, parameters, pairs, changes, notes }, query) {
  const ids = experiments.map(({ experiment }) => experiment);
  const mixed = new Set(services.map(({ experiment }) => experiment)).size < services.length;
  const ofEach = (show) => ids.map((id) => ({ title: cell(id), show: (row) => show(row, id) }));
  const differing = [
    { title: "Parameter", show: ([name]) => cell(name) },
    ...ofEach(([, values], id) => cell(values[id])),
  ];
  const replays = [{ title: "Trial", show: (pair) => pair.sequence }, ...ofEach((pair, id) => replayed(id, pair))];
  return [
    notes.map((note) => notice("muted", note)),
    card("Experiments", {}, standings(experiments)),
    races(experiments, false, query),
    mixed && [card("Services", {}, standings(services)), races(services, true, query)],
    Object.keys(parameters).length > 0 &&
      card("Best parameters that differ", {}, table(differing, Object.entries(parameters))),
    changes.length > 0 && card("Changes", { note: `against ${ids[0]}, with 95% intervals` }, changeTable(changes)),
    pairs.length > 0 && card("Replayed trials", {}, table(replays, pairs, { tall: true })),
  ];
}

function standings(rows) {
  const tuned = rows.some(({ objective }) => objective);
  const columns = [
    {
      title: "Experiment",
      show: (row) => [
        h("span.strong", link(href(["e", row.experiment]), row.experiment)),
        row.name && h("div.muted.small", cell(row.name)),
      ],
    },
    { title: "Service", show: (row) => cell(row.service || null) },
    tuned && {
      title: "Objective",
      show: ({ objective }) => cell(objective && `${objective.mode} ${objective.metric}`),
    },
    tuned && {
      title: "Best",
      class: "number strong",
      show: ({ experiment, best }) =>
        best ? trialLink(experiment, best.sequence, result(best.values[0], best.repeats)) : MISSING,
    },
    tuned && { title: "Time to best", class: "number", show: (row) => duration(row.secondsToBest) },
    { title: "Trials", class: "number", show: (row) => count(row.trials) },
    { title: "Failures", class: "number", show: (row) => count(row.failures) },
    { title: "Median trial", class: "number", show: (row) => duration(row.medianTrialSeconds) },
  ];
  return table(columns, rows);
}

/** A plot for each objective, since different ones share no axis. */
function races(rows, byService, query) {
  const metrics = new Set(
    rows.filter(({ progress }) => progress.value.length).map(({ objective }) => objective.metric),
  );
  const byTrial = query.get("along") === "trials";
  const tools = chip("along", byTrial, () => setQuery({ along: byTrial ? null : "trials" }), "By trial");
  return [...metrics].map((metric) => {
    const title = `Best ${metric} so far${byService ? ", by service" : ""}`;
    return card(
      title,
      { tools },
      plot(title, raceFigure, [rows, metric, byService, byTrial], { key: `${byTrial} ${rows.length}` }),
    );
  });
}

function replayed(id, { sequence, results }) {
  const run = results[id];
  return (
    run && [
      badge(run.state),
      " ",
      trialLink(id, sequence, text(run.value)),
      hint(` in ${duration(run.seconds)} on ${text(run.service)}`),
    ]
  );
}

function changeTable(changes) {
  const columns = [
    { title: "Experiment", show: (row) => cell(row.experiment) },
    { title: "Run", show: (row) => cell(row.run) },
    { title: "Service", show: (row) => cell(row.service) },
    { title: "Metric", show: (row) => cell(row.metric) },
    { title: "Before", class: "number", show: (row) => measured(row.before, row.beforeCount, row.beforeSpread) },
    { title: "After", class: "number", show: (row) => measured(row.after, row.afterCount, row.afterSpread) },
    { title: "Change", class: "number strong", show: (row) => percent(row.change) },
    { title: "Interval", show: (row) => row.low != null && hint(`${percent(row.low)} to ${percent(row.high)}`) },
    { title: "Status", show: (row) => [badge(row.status), " ", row.reason && hint(cell(row.reason))] },
  ];
  return table(columns, changes);
}
