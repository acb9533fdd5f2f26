// A suite's metric over its dates, against its baseline.

import { measured, percent } from "../format.js";
import { href } from "../route.js";
import { color } from "../theme.js";
import { toneOf } from "../widgets.js";
import { finite, hover, inert } from "./plot.js";

const MOST_LABELS = 6;

/** A date on which the run failed has no metrics, but should not pass unseen. */
function withFailures(points, { nights, runs }, run) {
  const cells = runs.find((row) => row.run === run)?.cells ?? [];
  return nights.flatMap(({ id, date }, index) => {
    const own = points.filter(({ experiment }) => experiment === id);
    const { verdict, reason } = cells[index] ?? {};
    return own.length || toneOf(verdict) !== "bad" ? own : [{ experiment: id, date, status: verdict, reason }];
  });
}

export function trendFigure(series, matrix, run) {
  const points = withFailures(series.points, matrix, run);
  // By position, as a date may have several runs.
  const x = points.map((_, index) => index);
  const edge = (sign) =>
    points.map(({ before, limit }) =>
      finite(before) === null || finite(limit) === null ? null : before + sign * Math.abs(before * limit),
    );
  const [low, high] = [edge(-1), edge(1)];
  const tone = ({ status }) => color(toneOf(status) === "muted" ? "accent" : toneOf(status));
  const texts = {
    customdata: points.map(({ experiment }) => href(["e", experiment])),
    hovertext: points.map((point) =>
      hover(
        `${point.date ?? point.experiment}: ${point.status}`,
        point.after != null && measured(point.after, point.afterCount, point.afterSpread),
        point.change != null && percent(point.change),
        point.before != null && `baseline ${measured(point.before, point.beforeCount, point.beforeSpread)}`,
        point.since && `since ${point.since}`,
        point.reason,
      ),
    ),
    hoverinfo: "text",
  };
  const judged = x.filter((i) => low[i] !== null);
  const band = {
    type: "bar",
    x: judged,
    base: judged.map((i) => low[i]),
    y: judged.map((i) => high[i] - low[i]),
    width: 1,
  };
  const usual = finite(points.findLast(({ after }) => finite(after) !== null)?.after);
  const missing = points.map(({ after, before, status }) =>
    finite(after) === null && toneOf(status) === "bad" ? (finite(before) ?? usual) : null,
  );
  const labelled = x.filter((index) => (points.length - 1 - index) % Math.ceil(points.length / MOST_LABELS) === 0);
  return {
    traces: [
      {
        ...band,
        name: "within the limit",
        opacity: 0.25,
        marker: { color: color("faint"), line: { width: 0 } },
        hoverinfo: "skip",
      },
      {
        name: "baseline",
        x,
        y: points.map(({ before }) => finite(before)),
        mode: "lines",
        line: { color: color("muted"), width: 1.2, dash: "dot", shape: "hvh" },
        hoverinfo: "skip",
      },
      {
        name: "result",
        x,
        y: points.map(({ after }) => finite(after)),
        ...texts,
        mode: "lines+markers",
        line: { color: color("accent"), width: 2 },
        marker: { size: 9, color: points.map(tone) },
      },
      {
        name: "no result",
        x,
        y: missing,
        ...texts,
        mode: "markers",
        marker: { symbol: "x", size: 9, color: color("bad") },
        showlegend: missing.some((at) => at !== null),
      },
    ],
    layout: {
      showlegend: true,
      xaxis: {
        tickvals: labelled,
        ticktext: labelled.map((index) => inert(points[index].date ?? points[index].experiment, 16)),
        showgrid: false,
      },
    },
  };
}
