// Where we are is all in the URL's fragment, such as #/e/ID/trials?sort=value. So links work under any prefix.

import { redraw } from "./dom.js";

export function route() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return { parts: path.split("/").filter(Boolean).map(decoded), query: new URLSearchParams(query.join("?")) };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** The path's parts and the query as a relative URL. An array repeats its key; empty values are left out. */
export function url(parts, query = {}) {
  const pairs = Object.entries(query).flatMap(([key, values]) => [values].flat().map((value) => [key, value]));
  const search = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
  return parts.map(encodeURIComponent).join("/") + (search && `?${search}`);
}

export const href = (parts, query) => `#/${url(parts, query)}`;
export const trialHref = (id, sequence) => href(["e", id, "trials", sequence]);

/** This page, with some of its query changed. */
export function hrefWith(changes) {
  const { parts, query } = route();
  return href(parts, { ...Object.fromEntries([...query.keys()].map((key) => [key, query.getAll(key)])), ...changes });
}

/** For typing and toggles, which should not fill the browser's history. */
export function setQuery(changes) {
  history.replaceState(null, "", hrefWith(changes));
  redraw();
}
