// The best result over time: of one experiment, and of several side by side.

import { duration, result } from "../format.js";
import { trialHref } from "../route.js";
import { color } from "../theme.js";
import { hover, inert, seriesColor, title, valueAxis } from "./plot.js";

const UNITS = [
  ["days", 86400],
  ["hours", 3600],
  ["minutes", 60],
  ["seconds", 1],
];

function timeAxis(longest) {
  const [name, seconds] = UNITS.find((unit) => longest >= 3 * unit[1]) ?? UNITS.at(-1);
  return {
    scaled: (elapsed) => elapsed / seconds,
    xaxis: { title: title(`running time, in ${name}`), rangemode: "tozero" },
  };
}

const marks = (id, line, metric, xs, heading) => ({
  x: xs,
  y: line.value,
  customdata: line.sequence.map((sequence) => trialHref(id, sequence)),
  hovertext: line.value.map((value, i) =>
    hover(
      heading,
      `trial ${line.sequence[i]}`,
      `${metric} ${result(value, line.repeats[i])}`,
      `after ${duration(line.elapsed[i])}`,
    ),
  ),
  hoverinfo: "text",
});

/** The steps go on to `end`, as the best stays the best. */
const steps = (xs, values, end, tint) => ({
  x: [...xs, end],
  y: [...values, values.at(-1)],
  mode: "lines",
  line: { shape: "hv", width: 2, color: tint },
  hoverinfo: "skip",
});

export function progressFigure(id, { objective, points, best }, log) {
  const end = Math.max(0, ...points.elapsed, ...best.elapsed);
  const { scaled, xaxis } = timeAxis(end);
  const [every, improvements] = [points, best].map((line) =>
    marks(id, line, objective.metric, line.elapsed.map(scaled)),
  );
  const size = points.value.length > 300 ? 4 : 7;
  return {
    traces: [
      { ...every, mode: "markers", marker: { size, color: color("accent"), opacity: 0.45 } },
      steps(improvements.x, best.value, scaled(end), color("best")),
      { ...improvements, mode: "markers", marker: { size: 8, color: color("best") } },
    ],
    layout: { xaxis, yaxis: valueAxis(objective.metric, log) },
  };
}

/** Of the `standings` that have `metric` as their objective. */
export function raceFigure(standings, metric, byService, byTrial) {
  const racers = standings.filter(({ objective, progress }) => objective?.metric === metric && progress.value.length);
  const time = timeAxis(Math.max(0, ...racers.flatMap(({ progress }) => progress.elapsed)));
  const along = ({ progress }) => (byTrial ? runningMax(progress.sequence) : progress.elapsed.map(time.scaled));
  const longest = Math.max(...racers.flatMap(along));
  const traces = racers.flatMap((standing) => {
    const { experiment, service, progress, trials } = standing;
    const name = byService ? `${experiment} on ${service}` : experiment;
    const [xs, tint] = [along(standing), seriesColor(standings.indexOf(standing))];
    const end = byTrial && !byService ? trials - 1 : 1.05 * longest;
    return [
      { ...steps(xs, progress.value, end, tint), name: inert(name, 40), legendgroup: inert(name) },
      {
        ...marks(experiment, progress, metric, xs, name),
        mode: "markers",
        marker: { size: 7, color: tint },
        showlegend: false,
        legendgroup: inert(name),
      },
    ];
  });
  return {
    traces,
    layout: {
      showlegend: true,
      xaxis: byTrial ? { title: title("trial") } : time.xaxis,
      yaxis: { title: title(metric) },
    },
  };
}

// Trials end out of order.
function runningMax(numbers) {
  let most = 0;
  return numbers.map((number) => (most = Math.max(most, number)));
}
