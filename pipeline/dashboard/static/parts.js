// Small pieces of the page. Text only ever becomes a text node, so no key, label or value can be markup.

export const select = (selector) => document.querySelector(selector);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** Users' text, cut short where it does not fit. */
export function clipped(tag, text, className = "") {
  return Object.assign(element(tag, `text ${className}`, text), { title: text });
}

/** Leaves unchanged children alone, so that a selection or a tooltip outlives a refresh. The focus follows its `data-id`. */
export function fill(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.closest("[data-id]")?.dataset.id;
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
  if (focused) parent.querySelector(`[data-id="${CSS.escape(focused)}"] :is(button, a, pre)`)?.focus({ preventScroll: true });
}

export function identified(node, id) {
  node.dataset.id = id;
  return node;
}

/** The page's address holds the chosen key and the search, so that both can be shared and outlive a reload. */
export const address = () => new URLSearchParams(location.hash.slice(1));

export function addressOf({ name, partition }) {
  const search = address().get("search");
  return `#${new URLSearchParams({ ...(name === null ? {} : { key: name }), partition, ...(search ? { search } : {}) })}`;
}

export const keyLink = (key) => Object.assign(element("a", "", keyName(key.name, key.partition)), { href: addressOf(key) });

export function sparkline(values, low, high) {
  const shape = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  };
  const svg = shape("svg", { class: "trend", viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  if (values.length > 1) {
    const points = values.map((value, at) => `${at / (values.length - 1)},${(high - value) / (high - low)}`).join(" ");
    svg.append(shape("polygon", { points: `0,1 ${points} 1,1` }), shape("polyline", { points }));
  }
  return svg;
}

export const count = (number) => Math.round(number).toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share, digits = 1) => (share == null ? "–" : `${(100 * share).toFixed(digits)}%`);
export const keyName = (name, partition) => (name === null ? `(no key, partition ${partition})` : name || "(empty key)");

export function bytes(size) {
  return size < 1e6 ? `${count(size / 1e3)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

export function ago(time, now) {
  const seconds = Math.max(0, now - time) / 1000;
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, length]) => seconds >= length) ?? ["s", 1];
  return `${count(Math.floor(seconds / length))} ${unit} ago`;
}

export const dated = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
export const ratio = (part, whole) => percent(whole ? part / whole : null, 0);
export const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);
