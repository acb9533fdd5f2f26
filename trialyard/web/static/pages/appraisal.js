// How much of the best result is luck, and which ranges may have held it back.

import { h } from "../dom.js";
import { count, number } from "../format.js";
import { card, copyButton, trialLink } from "../widgets.js";

const NAMED_RIVALS = 10;

/** With enough digits to show the noise. */
function beside(noise, value) {
  const digits = Math.ceil(Math.log10(Math.abs(value) / noise + 1)) + 1;
  return number(value, Math.min(Math.max(digits, 3), 7));
}

export const expectation = ({ expected, noise }) => `expect about ${beside(noise, expected)}`;

export function aboutLuck({ id, objectives }, luck) {
  const { reported, noise, rivals, hasAllRivals } = luck;
  const named = rivals.slice(0, NAMED_RIVALS).map((trial, index) => [index > 0 && ", ", trialLink(id, trial, trial)]);
  const more = rivals.length > named.length && ` and ${count(rivals.length - named.length)} more`;
  const others = [`It cannot be told apart from trial${rivals.length > 1 ? "s" : ""} `, named, more];
  return h(
    "p",
    `Results vary by about ${number(noise, 2)} from run to run. `,
    `The best setting reported ${objectives[0].metric} ${beside(noise, reported)}; `,
    h("strong", expectation(luck)),
    " from it. ",
    rivals.length ? [others, !hasAllRivals && " (of a sample of the trials)", "."] : "It is ahead all the same.",
  );
}

export function edgesCard({ edges = [], widen }) {
  const line = ({ name, side, end }) =>
    h(
      "p",
      h("span.mono", name),
      ` is at the ${side === "high" ? "upper" : "lower"} end of its range (${number(end)}), and may be better beyond.`,
    );
  const content = h("div.stack", edges.map(line), widen && h("code", widen));
  return edges.length > 0 && card("At the edge of a range", { tools: widen && copyButton("Copy", widen) }, content);
}
