// The table of trials. Its order, filters and page are in the URL.

import { trialButtons } from "../actions.js";
import { isReport, of, watch } from "../api.js";
import { h, redraw } from "../dom.js";
import { count, duration, moment, result, words } from "../format.js";
import { href, hrefWith, setQuery } from "../route.js";
import { badge, cell, checkbox, chip, dot, empty, hint, pageOf, pager, searchBox, STATES, table } from "../widgets.js";
import { trialLink, when } from "../widgets.js";

const PAGE = 50;
let selection = { id: null, sequences: new Set() };

export function trialsPage(id, query) {
  const page = pageOf(query);
  const order = {
    sort: query.get("sort") ?? "sequence",
    desc: query.has("sort") ? query.get("desc") === "true" : true,
  };
  const states = query.get("state")?.split(",").filter(Boolean) ?? [];
  const filters = { state: states.join(","), q: query.get("q") };
  const reply = watch(of(id, ["trials"], { ...order, ...filters, offset: (page - 1) * PAGE, limit: PAGE }));
  const experiment = watch(of(id)).data?.experiment;
  if (selection.id !== id) selection = { id, sequences: new Set() };
  // Only rows that are on show are acted on.
  const selected = reply.data?.trials.filter((trial) => selection.sequences.has(trial.sequence)) ?? [];
  return [
    h(
      "div.row",
      searchBox("Filter trials", "Filter, such as lr<0.01 or any text"),
      stateChips(experiment?.counts ?? {}, states),
      selected.length > 0 &&
        h(
          "div.row.push",
          { role: "group", "aria-label": "Selected trials" },
          hint(`${selected.length} selected`),
          trialButtons(id, selected, experiment ?? {}),
          h(
            "a.button",
            { href: href(["e", id, "analysis"], { trials: selected.map((trial) => trial.sequence).join(",") }) },
            "Curves",
          ),
        ),
    ),
    when(reply, (data) => [
      h(
        "section.card",
        { key: data.offset },
        data.trials.length
          ? trialTable(id, data, order)
          : empty(data.total ? "No trial matches." : "No trial has started yet."),
      ),
      pager(page, PAGE, data.matching),
    ]),
  ];
}

function stateChips(counts, chosen) {
  const toggle = (state) => {
    const states = chosen.includes(state) ? chosen.filter((other) => other !== state) : [...chosen, state];
    setQuery({ state: states.join(","), page: null });
  };
  return STATES.filter((state) => counts[state] || chosen.includes(state)).map((state) =>
    chip(
      state,
      chosen.includes(state),
      () => toggle(state),
      dot(state),
      `${words(state)} ${count(counts[state] ?? 0)}`,
    ),
  );
}

function selectColumn(trials) {
  const { sequences } = selection;
  const box = (label, rows) =>
    checkbox(
      label,
      rows.every((trial) => sequences.has(trial.sequence)),
      (on) => {
        for (const { sequence } of rows) sequences[on ? "add" : "delete"](sequence);
        redraw();
      },
    );
  return {
    title: box("Select all on this page", trials),
    class: "tick",
    show: (trial) => box(`Select trial ${trial.sequence}`, [trial]),
  };
}

/** Of a running trial, so far. */
export const secondsOf = ({ seconds, state, started }) =>
  seconds ?? (state === "running" && started && !isReport ? Math.max(Date.now() / 1000 - started, 0) : null);

const lookup = (values, name) => (Object.hasOwn(values, name) ? (values[name] ?? "null") : null);

/** With an `order`, it can be sorted and its rows selected. */
export function trialTable(id, { trials, objectives, params, metrics }, order) {
  const column = (label, sort, show, { style, descFirst = false } = {}) => {
    if (!order) return { title: cell(label), show, class: style };
    const active = order.sort === sort;
    const target = hrefWith({ sort, desc: (active ? !order.desc : descFirst) || null, page: null });
    return {
      title: h("a", { href: target }, cell(label)),
      show,
      class: style,
      sorted: active ? (order.desc ? "descending" : "ascending") : null,
    };
  };
  const group = (kind, names) =>
    names.map((name, index) => {
      const numeric = trials.some((trial) => typeof trial[kind][name] === "number");
      const style = `${numeric ? "number" : ""} ${index ? "" : "divide"}`;
      return column(name, `${kind}.${name}`, (trial) => cell(lookup(trial[kind], name), 4), { style });
    });
  // A trial that cannot rank may still have reported something, such as NaN.
  const goal = ({ metric, mode }, index) =>
    column(
      metric,
      index ? `metrics.${metric}` : "value",
      (trial) =>
        trial.values
          ? h("span.strong", cell(trial.values[index]))
          : h("span.muted", cell(lookup(trial.metrics, metric))),
      { style: "number", descFirst: mode === "maximize" },
    );
  const mean = ({ metric }, index) => ({
    title: cell(`Mean ${metric}`),
    show: ({ means, repeats }) => repeats && result(means[index], repeats, index),
  });
  const columns = [
    order && selectColumn(trials),
    column("Trial", "sequence", (trial) => h("span.strong", trialLink(id, trial.sequence, trial.sequence))),
    trials.some((trial) => trial.run) && column("Run", "run", (trial) => cell(trial.run)),
    column("State", "state", (trial) =>
      h("span", { title: trial.reason }, badge(trial.state), trial.excluded && [" ", badge("excluded")]),
    ),
    objectives.length > 0 &&
      column("Rank", "rank", (trial) => (trial.rank === 1 ? badge("best") : cell(trial.rank)), { style: "number" }),
    ...objectives.map(goal),
    ...(trials.some((trial) => trial.repeats) ? objectives.map(mean) : []),
    ...group("params", params),
    ...group(
      "metrics",
      metrics.filter((name) => !objectives.some(({ metric }) => metric === name)),
    ),
    column("Time", "seconds", (trial) => duration(secondsOf(trial)), { style: "number divide" }),
    trials.some((trial) => trial.reason) && {
      title: "Reason",
      show: (trial) => trial.reason && h("span.muted", cell(trial.reason)),
    },
    order && column("Started", "started", (trial) => moment(trial.started, 19), { descFirst: true }),
    order && column("Service", "service", (trial) => cell(trial.service)),
    order &&
      trials.some((trial) => trial.attempts > 1) &&
      column("Attempts", "attempts", (trial) => trial.attempts, { style: "number", descFirst: true }),
  ];
  return table(columns, trials, {
    key: (trial) => trial.sequence,
    rowClass: (trial) => trial.excluded && "excluded",
    tall: !!order,
  });
}
