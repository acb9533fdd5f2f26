// Parallel coordinates: a line for each trial. Drawn here, since plotly's own need WebGL.

import { isReport } from "../api.js";
import { h, patch } from "../dom.js";
import { clip, count, result, text } from "../format.js";
import { trialHref } from "../route.js";
import { hint } from "../widgets.js";

const [TOP, BOTTOM, NONE, HEIGHT] = [34, 290, 314, 326]; // a trial that lacks a parameter passes at NONE
const [SIDE, LEAST_GAP] = [70, 105];
const charts = new WeakMap();
const resizes = new ResizeObserver((changes) =>
  changes.forEach(({ target }) => requestAnimationFrame(() => draw(target))),
);
// A thousand lines take a while, so they wait until they are nearly in sight.
const sight = new IntersectionObserver(
  (changes) => {
    for (const { target } of changes.filter((change) => change.isIntersecting)) {
      sight.unobserve(target);
      resizes.observe(target);
    }
  },
  { rootMargin: "100px" },
);

export function parallel(id, points, goal) {
  const own = (element) => {
    const chart = charts.get(element) ?? { ranges: new Map() };
    if (!charts.has(element)) (isReport ? resizes : sight).observe(element);
    charts.set(element, chart);
    if (chart.points === points && chart.goal === goal) return;
    Object.assign(chart, { id, points, goal, axes: axesOf(points), tints: tintsOf(points, goal) });
    if (chart.drawn) draw(element);
  };
  return h("div", { own, role: "figure", "aria-label": "Parallel coordinates", style: `min-height: ${HEIGHT + 30}px` });
}

function axesOf({ params, objectives, values }) {
  const scores = objectives.map(({ metric }, index) => ({ name: metric, values: values[index] }));
  return [...params, ...scores].map((dimension, index) => ({
    key: `${index < params.length} ${dimension.name}`,
    ...axisOf(dimension),
  }));
}

/** `places` are the values on the axis's own even scale, where ranges are kept, so that they outlive new results. */
function axisOf({ name, log, categorical, categories, values }) {
  const place = (value) => {
    const at = categorical ? categories.indexOf(value) : log ? Math.log10(value) : value;
    return value !== null && Number.isFinite(at) ? at : null;
  };
  const places = values.map(place);
  const known = places.filter((at) => at !== null);
  const [low, high] = categorical ? [0, categories.length - 1] : [Math.min(...known), Math.max(...known)];
  const span = high - low || 1;
  const y = (at) =>
    at === null ? NONE : high === low ? (TOP + BOTTOM) / 2 : BOTTOM - ((at - low) / span) * (BOTTOM - TOP);
  const distinct = categorical
    ? categories
    : [...new Set(values.filter((value) => place(value) !== null))].sort((a, b) => a - b);
  const ticks = [];
  for (const value of categorical || distinct.length <= 8 ? distinct : roundValues(low, high, log)) {
    if (!ticks.length || ticks.at(-1).y - y(place(value)) > 13)
      ticks.push({ y: y(place(value)), label: clip(text(value, 4), 14) });
  }
  if (known.length < places.length) ticks.push({ y: NONE, label: "none" });
  const at = (pixel) => (high === low ? low + y(low) - pixel : low + ((BOTTOM - pixel) / (BOTTOM - TOP)) * span);
  const pixel = (where) => (high === low ? y(low) - (where - low) : y(where));
  return { name, ys: places.map(y), ticks, at, pixel };
}

function roundValues(low, high, log) {
  if (log && high - low < 2) return [low, (low + high) / 2, high].map((at) => 10 ** at);
  const rough = log ? Math.max((high - low) / 6, 1) : (high - low) / 6;
  const step = [1, 2, 5, 10]
    .map((factor) => factor * 10 ** Math.floor(Math.log10(rough)))
    .find((size) => size >= rough);
  const places = Array.from({ length: 7 }, (_, index) => (Math.ceil(low / step) + index) * step).filter(
    (at) => at <= high,
  );
  return log ? places.map((at) => 10 ** at) : places;
}

/** Rows from the worst to the best, each with a colour by its rank, which one outlier cannot wash out. */
function tintsOf({ objectives, values }, goal) {
  const sign = objectives[goal].mode === "maximize" ? 1 : -1;
  const rows = values[goal]
    .map((_, row) => row)
    .sort((a, b) => (goal ? sign * (values[goal][a] - values[goal][b]) : b - a));
  return rows.map((row, rank) => {
    const merit = (rank + 1) / rows.length;
    const [from, to, share] =
      merit < 0.8 ? ["faint", "accent", (merit / 0.8) ** 2] : ["accent", "best", Math.min((merit - 0.8) / 0.12, 1)];
    return { row, tint: `color-mix(in oklab, var(--${to}) ${Math.round(100 * share)}%, var(--${from}))` };
  });
}

function draw(element) {
  if (!element.isConnected) return resizes.unobserve(element);
  const chart = charts.get(element);
  const { id, points, goal, axes, tints, ranges } = chart;
  const width = Math.max(element.clientWidth, 2 * SIDE + LEAST_GAP * (axes.length - 1));
  const gap = (width - 2 * SIDE) / Math.max(axes.length - 1, 1);
  const x = (index) => Math.round(SIDE + index * gap);
  const within = (row) =>
    axes.every(({ key, ys, at }) => {
      const range = ranges.get(key);
      return !range || (at(ys[row]) >= range[0] && at(ys[row]) <= range[1]);
    });
  const { metric } = points.objectives[goal];
  const lines = tints.map(({ row, tint }, rank) => {
    const sequence = points.sequence[row];
    const props = {
      key: sequence,
      d: `M${axes.map(({ ys }, index) => `${x(index)} ${ys[row].toFixed(1)}`).join("L")}`,
      class: within(row) ? rank === tints.length - 1 && "first" : "out",
      style: `stroke: ${tint}`,
      onclick: isReport ? null : () => (location.hash = trialHref(id, sequence)),
    };
    const score = result(points.values[goal][row], points.repeats[row], goal);
    return h("path", props, h("title", `trial ${sequence}: ${metric} ${score}`));
  });
  const clear = () => {
    ranges.clear();
    draw(element);
  };
  const chosen = `${count(tints.filter(({ row }) => within(row)).length)} of ${count(tints.length)} chosen`;
  chart.drawn = true;
  patch(element, [
    h(
      "div.parallel",
      { class: tints.length > 300 && "dense" },
      h(
        "svg",
        { width, height: HEIGHT },
        h("g", lines),
        axes.map((axis, index) => axisMarks(element, axis, x(index), gap)),
      ),
    ),
    h(
      "div.row.legend",
      ranges.size
        ? [hint(chosen), h("button.plain", { onclick: clear }, "Clear")]
        : hint("Drag along an axis to choose trials."),
      h("span.row.push", hint("worst"), h("span.ramp"), hint(`best ${metric}`)),
    ),
  ]);
}

function axisMarks(element, axis, x, gap) {
  const { ranges } = charts.get(element);
  const range = ranges.get(axis.key);
  const onpointerdown = (down) => {
    const grip = down.currentTarget;
    const pixel = (event) => event.clientY - grip.ownerSVGElement.getBoundingClientRect().top;
    const start = pixel(down);
    const move = (event) => {
      if (Math.abs(pixel(event) - start) < 3) ranges.delete(axis.key);
      else
        ranges.set(
          axis.key,
          [start, pixel(event)].map(axis.at).sort((a, b) => a - b),
        );
      draw(element);
    };
    grip.setPointerCapture(down.pointerId);
    grip.addEventListener("pointermove", move);
    grip.addEventListener("lostpointercapture", () => grip.removeEventListener("pointermove", move), { once: true });
    move(down);
  };
  return h(
    "g",
    { key: axis.key, transform: `translate(${x} 0)` },
    h("line", { y1: TOP, y2: BOTTOM }),
    h(
      "text.name",
      { y: 14, "text-anchor": "middle" },
      clip(axis.name, Math.floor(Math.min(gap, 2 * SIDE + 20) / 7.5)),
      h("title", axis.name),
    ),
    axis.ticks.map(({ y, label }) => [
      h("line", { x1: -3, x2: 3, y1: y, y2: y }),
      h("text", { x: -7, y: y + 4, "text-anchor": "end" }, label),
    ]),
    range &&
      h("rect.brush", {
        x: -7,
        width: 14,
        y: axis.pixel(range[1]),
        height: axis.pixel(range[0]) - axis.pixel(range[1]),
      }),
    h("rect.grip", { x: -14, width: 28, y: TOP - 10, height: HEIGHT - TOP + 10, onpointerdown }),
  );
}
