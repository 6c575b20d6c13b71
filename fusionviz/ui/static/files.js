// Uploads and downloads. Each waits until the server has applied every edit before it.

import { html } from "./dom.js";

export class Files {
  constructor(page) {
    Object.assign(this, { page, transfers: 0 });
    this.input = html("input", { type: "file", hidden: true, multiple: true, onchange: () => this.upload(this.input.files) });
    this.message = html("div");
    this.element = html("div", {}, this.input, this.message);
    addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
    addEventListener("drop", (event) => {
      if (!event.dataTransfer.files.length) return;
      event.preventDefault();
      this.upload(event.dataTransfer.files);
    });
  }

  get isBusy() {
    return this.transfers > 0;
  }

  choose() {
    this.input.click();
  }

  // Several files open one after another, by name, so a config.json comes before its hf_quant_config.json.
  async upload(chosen) {
    const files = [...chosen].sort((first, second) => first.name.localeCompare(second.name));
    this.input.value = ""; // So that the same file can be chosen again.
    // The answer comes over the socket. This empty command makes the page busy until that has been drawn.
    const refresh = () => this.page.send("refresh");
    for (const file of files) await this.transfer(`Opening ${file.name}…`, "upload", file.name, { method: "POST", body: file }, refresh);
  }

  download(name) {
    this.transfer("Making the file…", "download", name, {}, async (response) => {
      const href = URL.createObjectURL(await response.blob());
      html("a", { href, download: decodeURIComponent(response.headers.get("x-file-name")) }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    });
  }

  async transfer(doing, route, name, request, onResponse) {
    const { socket, address } = this.page;
    const cancel = new AbortController();
    this.count(+1);
    this.say(doing, "slow", html("button", { onclick: () => (cancel.abort(), this.say()) }, "Cancel"));
    try {
      await socket.answered();
      const url = new URL(`fusionviz/${route}?${new URLSearchParams({ name })}`, address);
      const response = await fetch(url, { ...request, headers: { "x-fusionviz-tab": socket.secret }, signal: cancel.signal });
      if (!response.ok) throw new Error(await response.text());
      await onResponse(response);
      this.say();
    } catch (error) {
      const dismiss = html("button", { class: "fv-plain", "aria-label": "Dismiss", onclick: () => this.say() }, "×");
      if (!cancel.signal.aborted) this.say(error instanceof TypeError ? "The server did not answer. Try again." : error.message, "refused", dismiss);
    } finally {
      this.count(-1);
    }
  }

  count(change) {
    this.transfers += change;
    this.page.showStatus();
  }

  say(text, tone, button) {
    this.message.replaceChildren(...(text ? [html("div", { class: `fv-notice ${tone}` }, html("span", {}, text), button)] : []));
  }
}
