// Brings a page up to date in place, so that focus, typed text and open folds stay as they are.
// What has `data-own` belongs to the script, and is left alone.

/** @param {Element} shown @param {Element} fresh */
export function morph(shown, fresh) {
  if (shown.isEqualNode(fresh) || isOwn(shown)) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }

  const wanted = [...fresh.childNodes];
  /** @type {Map<string, ChildNode[]>} The last of each key comes first. */
  const spare = new Map();
  for (const node of [...shown.childNodes].reverse()) {
    if (!spare.has(key(node))) spare.set(key(node), []);
    spare.get(key(node))?.push(node);
  }
  const kept = wanted.map((node) => spare.get(key(node))?.pop());
  for (const node of [...spare.values()].flat()) {
    if (!isOwn(node)) node.remove();
  }

  let place = shown.firstChild;
  wanted.forEach((node, index) => {
    const old = kept[index];
    while (place && place !== old && isOwn(place)) place = place.nextSibling;
    if (old && old === place) place = old.nextSibling;
    else shown.insertBefore(old ?? node, place);
    if (old instanceof Element && node instanceof Element) morph(old, node);
    else if (old && old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
}

/** A form is never reused for another action, which a finger may already be on its way to. @param {Node} node */
function key(node) {
  if (!(node instanceof HTMLElement)) return node.nodeName;
  return `${node.nodeName} ${node.id} ${node.dataset.post} ${"own" in node.dataset}`;
}

/** @param {Node} node */
function isOwn(node) {
  return node instanceof HTMLElement && "own" in node.dataset;
}
