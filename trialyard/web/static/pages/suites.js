// Suites: each run's verdict on each date, and each metric against its baseline.

import { isReport, of, post, watch } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { count, measured, MISSING, percent, text, words } from "../format.js";
import { plot } from "../plots/plot.js";
import { trendFigure } from "../plots/trend.js";
import { href, hrefWith, setQuery, trialHref, url } from "../route.js";
import { badge, card, cell, empty, hint, link, progress, select, table, toneOf, when } from "../widgets.js";

export function suitesPage() {
  const columns = [
    { title: "Suite", show: ({ name }) => h("a.strong", { href: href(["suites", name]) }, cell(name)) },
    { title: "Experiments", class: "number", show: (suite) => count(suite.count) },
    { title: "Latest", show: ({ latest }) => h("a", { href: href(["e", latest.id]) }, latest.id) },
    { title: "Its date", show: ({ latest }) => text(latest.date) },
    { title: "Its state", show: ({ latest }) => badge(latest.state) },
    { title: "Its trials", show: ({ latest }) => progress(latest.counts) },
  ];
  const none = empty(h("h2", "No suite has run yet"), "Run one with ", h("code", "trialyard suite run FILE"), ".");
  return [
    h("h1", "Suites"),
    when(watch("suites"), ({ suites }) =>
      h("section.card", suites.length ? table(columns, suites, { key: ({ name }) => name }) : none),
    ),
  ];
}

export function suitePage(name, query) {
  const view = { name, nights: query.get("nights"), baseline: query.get("baseline") };
  const reply = watch(url(["suites", "matrix"], view));
  const { runs = [], nights = [] } = reply.data?.name === name ? reply.data : {};
  // At first, the run that most needs a look.
  const run = query.get("run") ?? (runs.find(({ cells }) => needsALook(cells.at(-1))) ?? runs[0])?.run;
  const baselines = new Set(["last:1", "last:5", "last:10", ...nights.map(({ id }) => id), view.baseline ?? "last:5"]);
  const spans = [...new Set(["7", "14", "30", "60", view.nights ?? "14"])].map((n) => [n, `the last ${n}`]);
  return h(
    "div.stack",
    { key: name },
    h(
      "div.heading",
      h("div", h("h1", name), h("p.muted", "Each run is set against its baseline. Choose a run to see its metrics.")),
      h(
        "div.row",
        h(
          "label.row",
          hint("Baseline"),
          select("Baseline", [["", "each date's own"], ...baselines], view.baseline ?? "", (baseline) =>
            setQuery({ baseline }),
          ),
        ),
        h(
          "label.row",
          hint("Show"),
          select("Dates", spans, view.nights ?? 14, (n) => setQuery({ nights: n })),
        ),
      ),
    ),
    when(reply, (matrix) => matrixCard(matrix, run)),
    run &&
      reply.data &&
      when(watch(url(["suites", "trend"], { ...view, run })), (trend) => trendCard(trend, reply.data)),
  );
}

const outcome = (found) => (found?.state === "succeeded" ? (found.verdict ?? found.state) : found?.state);

const needsALook = (found) => toneOf(outcome(found)) === "bad" || found?.acceptable;

/** Accepts a run's latest result, or with no run all of that night's that have changed for the worse. */
function acceptButton(night, run) {
  const form = {
    title: `Accept ${run ?? "all changes"} of ${night.date ?? night.id}?`,
    content: h("p", "Do so if the change is meant. This result becomes the baseline, and earlier dates no longer count."),
    verb: "Accept",
    submit: async () => (await post(of(night.id, ["accept"]), { runs: run ? [run] : [] })).message,
  };
  return h("button", { onclick: () => ask(form), "aria-label": `Accept ${run ?? "all"}` }, run ? "Accept" : "Accept all");
}

export function matrixCard({ nights, runs, runCount }, chosen) {
  // Runs may have schedules of their own, so the latest night need not have them all.
  const toAccept = (row) => {
    const index = row.cells.findLastIndex(Boolean);
    return !isReport && row.cells[index]?.acceptable && nights[index].state !== "running" ? nights[index] : null;
  };
  const accept = { title: "", show: (row) => toAccept(row) && acceptButton(toAccept(row), row.run) };
  const tools = runs.filter((row) => toAccept(row) === nights.at(-1)).length > 1 && acceptButton(nights.at(-1));
  const name = ({ run, quarantined }) => [
    isReport
      ? cell(run)
      : h("a", { href: hrefWith({ run }), "aria-current": run === chosen, onclick: showTrend }, cell(run)),
    quarantined && [" ", badge("quarantined")],
  ];
  const column = (night, index) => ({
    title: [
      h(
        "div",
        { title: `${night.id}, ${night.stored ? "as judged at its end" : "judged now"} against ${night.baseline}` },
        link(href(["e", night.id]), night.date ?? night.id),
      ),
      badge(night.verdict ?? (night.state === "done" ? "no verdict" : night.state)),
    ],
    class: "night",
    show: ({ cells }) => (cells[index] ? matrixCell(night, cells[index]) : hint(MISSING)),
  });
  // The newest come first, so that they are in sight however many there are.
  const columns = [
    { title: "Run", class: "strong", show: name },
    ...(runs.some(toAccept) ? [accept] : []),
    ...nights.map(column).reverse(),
  ];
  const note = runs.length < runCount && `${count(runs.length)} of ${count(runCount)} runs`;
  return card(
    "Verdicts",
    { note, tools },
    table(columns, runs, { key: ({ run }) => run, rowClass: ({ run }) => run === chosen && "chosen" }),
    nights.at(-1)?.notes.length > 0 &&
      h(
        "footer",
        nights.at(-1).notes.map((line) => h("p.muted.small", line)),
      ),
  );
}

const showTrend = () => document.querySelector(".trend")?.scrollIntoView({ block: "nearest" });

function matrixCell(night, found) {
  const { metric, value, change, reason, since, sequence } = found;
  const title = [metric && `${metric} ${measured(value, found.count, found.spread)}`, reason].filter(Boolean).join("\n");
  const tone = outcome(found) === "succeeded" ? "muted" : toneOf(outcome(found));
  const target = !isReport && sequence != null && trialHref(night.id, sequence);
  return h(
    target ? "a.verdict" : "span.verdict",
    { href: target, title, class: `tone-${tone}` },
    h("span", words(outcome(found))),
    h("small", change != null ? percent(change) : value != null ? text(value, 4) : "\u00a0"),
    since && h("small", `since ${since}`),
  );
}

export function trendCard({ run, series }, matrix) {
  const one = (line) =>
    h(
      "div",
      { key: line.metric },
      h("h3", line.metric, line.better && hint(` · ${line.better} is better`)),
      plot(`${line.metric} of ${run}`, trendFigure, [line, matrix, run], { height: 250 }),
    );
  return h(
    "div.trend",
    card(
      `Metrics of ${run}`,
      {},
      series.length ? h("div.columns", series.map(one)) : empty("This run has no results."),
    ),
  );
}
