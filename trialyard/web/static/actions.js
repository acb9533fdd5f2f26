// What the user can do to an experiment and its trials.

import { of, post } from "./api.js";
import { ask, field } from "./dialog.js";
import { h, redraw } from "./dom.js";
import { parse, plural } from "./format.js";
import { icon } from "./icons.js";
import { toast } from "./toasts.js";
import { outside } from "./widgets.js";

const RETRIABLE = ["failed", "timed_out", "cancelled"];
const underWay = new Set();

const send = async (id, action, body) => (await post(of(id, [action]), body)).message;
export const isOpen = (trial) => trial.state === "running" || trial.state === "waiting";

/** For what needs no form. A second click while the first is under way does nothing. */
function button(key, work, ...content) {
  const onclick = async () => {
    if (underWay.has(key)) return;
    underWay.add(key);
    redraw();
    try {
      toast(await work());
    } catch (error) {
      toast(error.message, "bad");
    }
    underWay.delete(key);
  };
  return h("button", { key, onclick, "aria-disabled": underWay.has(key) }, content);
}

export const resumeButton = (id) => button("resume", () => send(id, "resume"), icon("play"), "Resume");
export const retryAllButton = (id) => button("retry all", () => send(id, "retry", { trials: [] }), "Retry all failed");

export function stopButton(id) {
  const content = h(
    "p",
    "Its running trials end, and its workers are released. Results stay, and you can resume it later.",
  );
  const form = { title: `Stop ${id}?`, content, verb: "Stop", danger: true, submit: () => send(id, "stop") };
  return h("button.danger", { onclick: () => ask(form) }, icon("stop"), "Stop");
}

export function confirmButton(id, label) {
  const input = (name, placeholder) => h("input", { name, type: "number", min: 1, placeholder, autocomplete: "off" });
  const content = [
    h("p", "The leading settings and the defaults run again on fresh seeds. That does not use the trial budget."),
    h(
      "div.fields",
      field("Settings", input("top", "5"), "How many of the best to race"),
      field("Runs", input("trials", "6 for each"), "The most to spend"),
    ),
  ];
  const submit = (fields) => {
    const given = Object.entries(fields).filter(([, typed]) => typed !== "");
    return send(id, "confirm", Object.fromEntries(given.map(([name, typed]) => [name, Number(typed)])));
  };
  const form = { title: "Confirm the winner", content, verb: "Start", submit };
  return h("button", { onclick: () => ask(form) }, icon("play"), label);
}

/** Each acts on those of `trials` that it applies to, and is left out if there are none. */
export function trialButtons(id, trials, { suite }) {
  const those = (test, make) => {
    const sequences = trials.filter(test).map((trial) => trial.sequence);
    return sequences.length > 0 && make(sequences, sequences.length < trials.length ? ` ${sequences.length}` : "");
  };
  const exclude = (label, excluded) => (sequences, some) =>
    button(label, () => send(id, "exclude", { trials: sequences, excluded }), label, some);
  return [
    those(isOpen, (sequences, some) =>
      h("button.danger", { onclick: () => askToCancel(id, sequences) }, "Cancel", some),
    ),
    those(
      (trial) => RETRIABLE.includes(trial.state),
      (sequences, some) => button("retry", () => send(id, "retry", { trials: sequences }), "Retry", some),
    ),
    !suite && those((trial) => !trial.excluded && !isOpen(trial), exclude("Exclude", true)),
    !suite && those((trial) => trial.excluded, exclude("Include again", false)),
    those(
      (trial) => trial.started,
      (sequences) => tensorboardButton(id, sequences),
    ),
  ];
}

function askToCancel(id, trials) {
  ask({
    title: `Cancel ${trials.length === 1 ? `trial ${trials[0]}` : plural(trials.length, "trial")}?`,
    content: h("p", "A cancelled trial ends at once, and runs again only if you retry it. The experiment goes on."),
    verb: trials.length === 1 ? "Cancel the trial" : "Cancel the trials",
    danger: true,
    submit: () => send(id, "cancel", { trials }),
  });
}

// Behind a proxy, only the browser knows the whole address.
const boardUrl = (board) => new URL(`tensorboard/${board.id}/`, location.href).href;

// A browser blocks a tab that opens long after the click, so the link stays on the page as well.
function tensorboardButton(id, trials) {
  const start = async () => {
    const board = await post(of(id, ["tensorboards"]), { trials });
    window.open(boardUrl(board), "_blank", "noreferrer");
    return ["TensorBoard runs. ", outside(boardUrl(board), "Open it")];
  };
  return button("tensorboard", start, "TensorBoard");
}

export const boardList = (id, boards) =>
  boards.map((board) =>
    h(
      "span.row",
      { key: board.id },
      outside(
        boardUrl(board),
        `TensorBoard of ${board.trials.length === 1 ? `trial ${board.trials[0]}` : plural(board.trials.length, "trial")}`,
      ),
      button(
        `end ${board.id}`,
        async () => (await post(of(id, ["tensorboards", board.id]), {}, "DELETE")).message,
        "End",
      ),
    ),
  );

export function addButton(id, params, label = "Add a trial") {
  const submit = (fields) => send(id, "add", { params: parsed(fields.params) });
  const area = h("textarea", { name: "params", rows: 12, spellcheck: "false", value: JSON.stringify(params, null, 2) });
  const content = field("Parameters", area, "As JSON. They must lie in the search space.");
  return h(
    "button",
    { onclick: () => ask({ title: "Add a trial", content, verb: "Add", submit }) },
    icon("add"),
    label,
  );
}

function parsed(json) {
  try {
    return parse(json);
  } catch (error) {
    throw new Error(`The parameters are not valid JSON: ${error.message}`);
  }
}

/** A point of the space, to start from when no trial has a result. */
export function example(space) {
  if (Array.isArray(space)) return space.map(example);
  if (space?.constructor !== Object) return space;
  if (!("_type" in space))
    return Object.fromEntries(Object.entries(space).map(([name, part]) => [name, example(part)]));
  const first = space._value?.[0];
  return space._type === "lognormal" ? Math.exp(first) : example(first);
}

const UNITS = { d: 86400, h: 3600, m: 60 };

function spelt(seconds) {
  if (seconds == null) return "";
  const unit = Object.keys(UNITS).find((name) => seconds % UNITS[name] === 0);
  return unit ? `${seconds / UNITS[unit]}${unit}` : `${seconds}s`;
}

export function settingsButton({ experiment, settings, searchSpaceText }) {
  const shown = {
    trialConcurrency: String(settings.trialConcurrency),
    maxTrialNumber: String(settings.maxTrialNumber ?? ""),
    maxExperimentDuration: spelt(settings.maxExperimentDuration),
    maxTrialDuration: spelt(settings.maxTrialDuration),
    searchSpace: searchSpaceText,
  };
  const input = (name, props) =>
    h("input", { name, value: shown[name], placeholder: "no limit", autocomplete: "off", ...props });
  const concurrency = field(
    "Concurrency",
    input("trialConcurrency", { type: "number", required: true, placeholder: null }),
  );
  const content = [
    h(
      "div.fields",
      concurrency,
      !experiment.suite && field("Trial budget", input("maxTrialNumber", { type: "number" })),
      field("Time budget", input("maxExperimentDuration"), "Such as 90m or 2h"),
      !experiment.suite && field("Time per trial", input("maxTrialDuration")),
    ),
    !experiment.suite &&
      field(
        "Search space",
        h("textarea", { name: "searchSpace", rows: 14, spellcheck: "false", value: searchSpaceText }),
        "As YAML or JSON.",
      ),
  ];
  // Only what was edited is sent, so that a change made elsewhere meanwhile stays.
  const submit = (fields) => {
    const edited = Object.entries(fields).filter(([name, typed]) => typed.trim() !== shown[name].trim());
    const read = (typed) => (typed.trim() === "" ? null : Number.isFinite(Number(typed)) ? Number(typed) : typed);
    if (!edited.length) return "Nothing was changed.";
    return send(experiment.id, "change", Object.fromEntries(edited.map(([name, typed]) => [name, read(typed)])));
  };
  return h(
    "button",
    { onclick: () => ask({ title: "Settings", content, verb: "Apply", submit }) },
    icon("sliders"),
    "Settings",
  );
}

export const exportLinks = (id) =>
  ["csv", "json"].map((format) => {
    const props = {
      href: `api/${of(id, ["export"], { format })}`,
      download: `${id}.${format}`,
      title: "Export all trials",
    };
    return h("a.button", props, icon("download"), format.toUpperCase());
  });
