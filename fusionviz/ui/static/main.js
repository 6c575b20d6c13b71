// @ts-check
// Starts the page that a server answers.

import { html } from "./dom.js";
import { Page } from "./page.js";
import { Socket } from "./socket.js";

let hasStarted = false;

/**
 * Streamlit calls this on each run of its script.
 * @param {URL} address That of the page's root.
 */
export async function start(address) {
  if (hasStarted) return;
  hasStarted = true;
  await new Promise((onload) => document.head.append(html("link", { rel: "stylesheet", href: new URL("page.css", import.meta.url), onload })));
  const connect = (/** @type {any} */ page) => new Socket(address, () => page.query, page.update.bind(page), page.showStatus.bind(page));
  new Page({ address, connect });
}
