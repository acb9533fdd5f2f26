// Short messages in a corner. An error stays until it is dismissed.

import { h, redraw } from "./dom.js";

const SHOWN_MS = 8000;
const shown = new Set();
let made = 0;

export function toast(message, tone = "good") {
  const one = { key: made++, message, tone };
  shown.add(one);
  if (tone !== "bad") setTimeout(() => dismiss(one), SHOWN_MS);
  redraw();
}

function dismiss(one) {
  shown.delete(one);
  redraw();
}

export const toasts = () =>
  h(
    "div.toasts",
    { role: "status", "aria-label": "Messages" },
    [...shown].map((one) =>
      h(
        "div.notice.heading",
        { key: one.key, class: `tone-${one.tone}` },
        h("span", one.message),
        h("button.plain", { onclick: () => dismiss(one), "aria-label": "Dismiss" }, "×"),
      ),
    ),
  );
