// One modal form at a time. It stays open, with what was typed, when the server refuses.

import { h, redraw } from "./dom.js";
import { toast } from "./toasts.js";
import { notice } from "./widgets.js";

let current = null;

/** `submit(fields)` gets the form's text by name, and gives a message. If it throws, the form shows why. */
export function ask({ title, content, verb, danger, submit }) {
  current = { title, content, verb, danger, submit };
  redraw();
  queueMicrotask(() => document.querySelector("dialog").showModal());
}

export const closeDialog = () => document.querySelector("dialog")?.close();

async function send(event) {
  event.preventDefault();
  const form = current;
  if (form.busy) return;
  Object.assign(form, { busy: true, error: null });
  redraw();
  try {
    toast(await form.submit(Object.fromEntries(new FormData(event.target))));
    if (form === current) closeDialog();
  } catch (error) {
    if (form === current) form.error = error.message;
    else toast(error.message, "bad");
  }
  form.busy = false;
  redraw();
  queueMicrotask(() => document.querySelector("dialog .notice")?.scrollIntoView({ block: "nearest" }));
}

function forget(event) {
  if (!event.target.open) current = null;
  redraw();
}

export function dialog() {
  const form = current;
  return h(
    "dialog",
    { onclose: forget, "aria-label": form?.title },
    form &&
      h(
        "form.stack",
        { key: form.title, onsubmit: send },
        h("h2", form.title),
        form.content,
        form.error && notice("bad", form.error),
        h(
          "div.row",
          h("button.push", { type: "button", onclick: closeDialog }, "Close"),
          h(
            "button.primary",
            { class: form.danger && "danger", "aria-disabled": !!form.busy },
            form.verb,
            form.busy && "…",
          ),
        ),
      ),
  );
}

export const field = (label, control, help) =>
  h("label.field", h("span.strong", label), control, help && h("span.muted.small", help));
