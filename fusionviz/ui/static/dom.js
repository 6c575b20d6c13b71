// Elements are built from nodes, never from markup, so that a user's text stays text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** The colour that a CSS variable has in the present theme, for what CSS cannot style: a canvas, or Plotly. */
export function colourOf(parent, variable) {
  const probe = parent.appendChild(html("i", { style: `color:var(${variable})` }));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}
