// Brings an element's content in line with new HTML, changing as little as it can.
// The focus, scroll positions, open menus and sections, and what the user is typing all survive.

export function morph(element, markup) {
  const template = document.createElement("template");
  template.innerHTML = markup; // The server has escaped every user's text.
  morphChildren(element, template.content);
}

function keyOf(node) {
  return [node.nodeName, node.id, node.dataset?.key, node.dataset?.field, node.classList?.[0], node.name].join();
}

/** Each new child takes the place of the first old one of its kind, so a row that appears above a field leaves the field alone. */
function morphChildren(parent, fresh) {
  const spare = Map.groupBy(parent.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  pairs.forEach(([old, node], index) => {
    if (parent.childNodes[index] !== old || !old) parent.insertBefore(old ?? node, parent.childNodes[index] ?? null);
    if (old) morphNode(old, node);
  });
}

function morphNode(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-owned")) return;
  if (old.hasAttribute("data-figure")) return old.setAttribute("data-figure", fresh.dataset.figure);
  const [before, after] = [renderedValue(old), renderedValue(fresh)];
  const isOurs = (name) => name === "open" && old.nodeName === "DETAILS";
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && !isOurs(name) && !old.matches(":popover-open")) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value && !isOurs(name)) old.setAttribute(name, value);
  morphChildren(old, fresh);
  const isBoundList = old.nodeName === "SELECT" && old.dataset.send;
  if ((before !== after || isBoundList) && !old.isBeingEdited) old.value = after;
}

/** The value that the server gave a field, whatever has been typed since. */
function renderedValue(element) {
  if (element.nodeName === "SELECT") return element.querySelector("[selected]")?.value;
  return element.nodeName === "INPUT" ? element.defaultValue : undefined;
}
