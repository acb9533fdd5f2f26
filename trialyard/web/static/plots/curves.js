// Intermediate results over their steps. A value that is not finite leaves a gap, and a cross below it.

import { text, words } from "../format.js";
import { trialHref } from "../route.js";
import { color } from "../theme.js";
import { finite, hover, seriesColor, title, valueAxis } from "./plot.js";

// In the order of drawing.
const KINDS = {
  others: { tone: "accent", width: 1.2, opacity: 0.4 },
  "stopped or failed": { tone: "faint", width: 1.2, opacity: 0.8 },
  running: { tone: "teal", width: 2, opacity: 1 },
  best: { tone: "best", width: 2.5, opacity: 1 },
};

function kindOf({ best, state }) {
  if (best) return "best";
  return { running: "running", succeeded: "others" }[state] ?? "stopped or failed";
}

/** Many curves as one trace, with gaps between them, which plotly draws far more quickly. */
function joined(curves, id) {
  const each = (make) => curves.flatMap((curve) => [...curve.step.map((_, i) => make(curve, i)), null]);
  const lonely = (curve, i) => finite(curve.value[i - 1]) === null && finite(curve.value[i + 1]) === null;
  const dotted = curves.some((curve) => curve.step.some((_, i) => finite(curve.value[i]) !== null && lonely(curve, i)));
  return {
    x: each((curve, i) => curve.step[i]),
    y: each((curve, i) => finite(curve.value[i])),
    customdata: id && each((curve) => trialHref(id, curve.sequence)),
    hovertext: each((curve, i) =>
      hover(
        id && `trial ${curve.sequence}, ${words(curve.state)}`,
        `step ${text(curve.step[i])}: ${text(curve.value[i])}`,
      ),
    ),
    hoverinfo: "text",
    mode: dotted ? "lines+markers" : "lines",
    marker: {
      size: dotted ? each((curve, i) => (lonely(curve, i) ? 6 : 0)).map(Number) : 0,
      line: { width: 0 },
      opacity: 1,
    },
  };
}

function crosses(curves, id) {
  const broken = curves.flatMap((curve) =>
    curve.value.flatMap((value, i) => (finite(value) === null ? [{ curve, value, step: curve.step[i] }] : [])),
  );
  return {
    name: "not finite",
    x: broken.map(({ step }) => step),
    y: broken.map(() => 0.03),
    yaxis: "y2",
    customdata: id && broken.map(({ curve }) => trialHref(id, curve.sequence)),
    hovertext: broken.map(({ curve, step, value }) =>
      hover(id && `trial ${curve.sequence}`, `step ${text(step)}: ${value}`),
    ),
    hoverinfo: "text",
    mode: "markers",
    marker: { symbol: "x", size: 6, color: color("bad") },
  };
}

const STRIP = { yaxis2: { overlaying: "y", range: [0, 1], fixedrange: true, visible: false } };

export function curveFigure(curve) {
  const line = { ...joined([curve]), line: { color: color("accent"), width: 2 } };
  return { traces: [line, crosses([curve])], layout: { ...STRIP, xaxis: { title: title("step") } } };
}

/** With `named`, each trial has its own colour. */
export function curvesFigure(id, { metric, curves }, log, named) {
  const lines = named
    ? curves.map((curve, index) => ({
        ...joined([curve], id),
        name: `trial ${curve.sequence}`,
        line: { color: seriesColor(index), width: 2 },
      }))
    : Object.entries(KINDS).map(([name, { tone, width, opacity }]) => ({
        ...joined(
          curves.filter((curve) => kindOf(curve) === name),
          id,
        ),
        name,
        opacity,
        line: { color: color(tone), width },
      }));
  const layout = { ...STRIP, showlegend: true, xaxis: { title: title("step") }, yaxis: valueAxis(metric, log) };
  return {
    traces: [...lines, crosses(curves, id)].map((trace) => ({ ...trace, uid: trace.name.replaceAll(" ", "-") })),
    layout,
  };
}
