// Results as points: against one parameter, and one objective against another.

import { result, text } from "../format.js";
import { trialHref } from "../route.js";
import { color } from "../theme.js";
import { finite, hover, inert, title, valueAxis } from "./plot.js";

// Sets the points of one category a little apart, the same way each time.
const jitter = (sequence) => (((sequence * 0.618034) % 1) - 0.5) * 0.36;

export function scoreFigure(id, points, index, goal, logScore) {
  const { name, log, categorical, categories, values } = points.params[index];
  const { metric, mode } = points.objectives[goal];
  const scores = points.values[goal];
  const best = goal ? scores.indexOf(Math[mode === "maximize" ? "max" : "min"](...scores)) : 0;
  const present = values.flatMap((value, row) => (value === null ? [] : [row]));
  const trace = (rows, marker) => ({
    x: rows.map((row) =>
      categorical ? categories.indexOf(values[row]) + jitter(points.sequence[row]) : finite(values[row]),
    ),
    y: rows.map((row) => scores[row]),
    customdata: rows.map((row) => trialHref(id, points.sequence[row])),
    hovertext: rows.map((row) =>
      hover(
        `trial ${points.sequence[row]}`,
        `${name} ${text(values[row])}`,
        `${metric} ${result(scores[row], points.repeats[row], goal)}`,
      ),
    ),
    hoverinfo: "text",
    mode: "markers",
    marker,
  });
  const scale = categorical
    ? {
        tickvals: categories.map((_, at) => at),
        ticktext: categories.map((label) => inert(label, 14)),
        range: [-0.5, categories.length - 0.5],
        showgrid: false,
      }
    : numericAxis(log, values);
  return {
    traces: [
      trace(present, { size: present.length > 300 ? 4 : 6, color: color("accent"), opacity: 0.5 }),
      trace(
        present.filter((row) => row === best),
        { size: 9, color: color("best") },
      ),
    ],
    layout: {
      xaxis: { title: { ...title(name), font: { size: 12, color: color("text") } }, ...scale },
      yaxis: valueAxis(metric, logScore),
    },
  };
}

function numericAxis(log, values) {
  const distinct = [...new Set(values.filter((value) => finite(value) !== null))];
  const type = log ? "log" : "linear";
  if (distinct.length <= 8 && distinct.every(Number.isInteger)) return { type, tickvals: distinct };
  const decades = log && Math.log10(Math.max(...distinct) / Math.min(...distinct));
  return decades > 2 ? { type, dtick: Math.ceil(decades / 6), tickformat: ".0e" } : { type };
}

export function paretoFigure(id, { objectives, front, others }, x, y) {
  const trace = ({ sequence, values, repeats }, rest) => {
    const rows = sequence.map((_, row) => row).sort((a, b) => values[x][a] - values[x][b]);
    return {
      x: rows.map((row) => values[x][row]),
      y: rows.map((row) => values[y][row]),
      customdata: rows.map((row) => trialHref(id, sequence[row])),
      hovertext: rows.map((row) =>
        hover(
          `trial ${sequence[row]}`,
          ...objectives.map(({ metric }, i) => `${metric} ${result(values[i][row], repeats[row], i)}`),
        ),
      ),
      hoverinfo: "text",
      ...rest,
    };
  };
  const axis = ({ metric, mode }) => ({
    title: title(`${metric} (${mode === "maximize" ? "higher" : "lower"} is better)`),
  });
  // With more objectives the front is a surface, and a line through its shadow would mislead.
  const mode = objectives.length === 2 ? "lines+markers" : "markers";
  const line = { width: 1.5, color: color("best"), shape: objectives[x].mode === "maximize" ? "vh" : "hv" };
  return {
    traces: [
      trace(others, { name: "others", mode: "markers", marker: { size: 6, color: color("accent"), opacity: 0.45 } }),
      trace(front, { name: "front", mode, line, marker: { size: 9, color: color("best") } }),
    ],
    layout: { showlegend: true, xaxis: axis(objectives[x]), yaxis: axis(objectives[y]) },
  };
}
