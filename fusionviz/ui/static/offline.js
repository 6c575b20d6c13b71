// @ts-check
// Starts the page in an exported HTML file, where a recording takes the server's place.

import { Page } from "./page.js";
import { Recording, unpack } from "./recording.js";

const common = await unpack("common");
new Page({
  isReadOnly: true,
  hasSlides: common.slides.length > 0,
  connect: (/** @type {any} */ page) => new Recording(common, page.update.bind(page), page.showStatus.bind(page)),
});
