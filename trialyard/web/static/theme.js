// Light or dark: the system's choice, until the user makes one.

import { h, redraw } from "./dom.js";
import { icon } from "./icons.js";

const KEY = "trialyard-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

export const theme = () => root.dataset.theme ?? (system.matches ? "dark" : "light");

// A browser may refuse storage, as for a file.
function stored(action) {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}

function toggle() {
  root.dataset.theme = theme() === "dark" ? "light" : "dark";
  stored((storage) => storage.setItem(KEY, theme()));
  redraw();
}

export function themeButton() {
  const label = `Switch to the ${theme() === "dark" ? "light" : "dark"} theme`;
  const sign = icon(theme() === "dark" ? "sun" : "moon");
  return h("button.plain", { onclick: toggle, "aria-label": label, title: label }, sign);
}

/** A colour of theme.css as plotly can read it. */
export function color(name) {
  const probe = document.head.appendChild(document.createElement("meta"));
  probe.style.color = `var(--${name})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

const chosen = stored((storage) => storage.getItem(KEY));
if (chosen) root.dataset.theme = chosen;
system.addEventListener("change", redraw);
