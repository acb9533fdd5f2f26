// Pages describe what they show with h(), and patch() changes only what differs. So focus, scroll positions,
// selections and typed text outlive every update. Strings become text nodes: no data is ever parsed as HTML.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

/** h("a.button", {href}, "text", ...). Besides attributes, `props` may hold:
 *  `on...` handlers; `key`, which tells siblings apart; `own(element)`, which then looks after the children. */
export function h(selector, ...children) {
  const first = children[0];
  const props = first?.constructor === Object ? children.shift() : {};
  return new Description(selector, props, children);
}

class Description {
  constructor(selector, props, children) {
    const [tag, ...classes] = selector.split(".");
    this.tag = tag;
    this.identity = `${selector} ${props.key ?? ""}`;
    this.props = { ...props, class: [...classes, props.class].filter(Boolean).join(" ") || null };
    this.children = children;
  }
}

const identityOf = (child) => (child instanceof Description ? child.identity : "");

export function patch(parent, children) {
  const focused = document.activeElement;
  patchChildren(parent, children);
  // A row that moves takes the focus away from its link.
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

function patchChildren(parent, children) {
  const wanted = [children].flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  const spare = new Map();
  for (const node of parent.childNodes) {
    const identity = node.nodeType === Node.TEXT_NODE ? "" : described.get(node)?.identity;
    spare.set(identity, [...(spare.get(identity) ?? []), node]);
  }
  const nodes = wanted.map((child) => spare.get(identityOf(child))?.shift() ?? create(child, parent));
  for (const node of [...spare.values()].flat()) node.remove();
  let cursor = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(node, cursor);
    update(node, wanted[index]);
  });
}

function create(child, parent) {
  if (!(child instanceof Description)) return document.createTextNode("");
  const drawn = child.tag === "svg" || parent.namespaceURI === SVG;
  return drawn ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function update(node, child) {
  if (!(child instanceof Description)) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  const before = described.get(node)?.props ?? {};
  const { props } = child;
  described.set(node, child);
  if (!props.own) patchChildren(node, child.children);
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (name === "checked") node.checked = Boolean(value);
    else if (value === before[name] || name === "key" || name === "own") continue;
    else if (name.startsWith("on")) node[name] = value ?? null;
    else if (name === "value") node.value = value ?? "";
    else if (name === "style") node.style.cssText = value ?? "";
    else if (value == null || (value === false && !name.startsWith("aria-"))) node.removeAttribute(name);
    else node.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
  props.own?.(node);
}

let view = () => {};
let due = false;

export function mount(parent, describe) {
  view = () => patch(parent, describe());
  view();
}

/** Describes the page again, once for all the changes of this moment. */
export function redraw() {
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    view();
  });
}
