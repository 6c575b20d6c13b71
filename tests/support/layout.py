"""Measures a page as a user sees it: its controls, what is cut off or covered, and its text's contrast."""

_CONTROLS = "button, input, select, textarea, summary, a[href], [role=button]"

_SHOWN = """(selector) => [...document.querySelectorAll(selector)]
    .filter((each) => each.checkVisibility({ visibilityProperty: true }))
    .map((each) => each.ariaLabel ?? each.textContent)"""

_FAULTS = """(selector) => {
    const faults = [];
    const name = (each) => each.ariaLabel ?? each.textContent.slice(0, 40);
    for (const each of document.querySelectorAll(`.fv :is(${selector}, .fv-total, h2)`)) {
        if (!each.checkVisibility({ visibilityProperty: true })) continue;
        const isInTable = each.closest(".fv-table");  // A wide table scrolls by itself.
        each.scrollIntoView({ block: "center", inline: isInTable ? "nearest" : undefined });
        const { left, right, top, bottom } = each.getBoundingClientRect();
        const above = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
        if (left < 0 || right > innerWidth + 1) faults.push(`beyond the window: ${name(each)}`);
        else if (!each.contains(above)) faults.push(`covered: ${name(each)}`);
        const isCut = each.matches("button, .fv-total") && each.scrollWidth > each.clientWidth + 1;
        if (isCut) faults.push(`cut: ${name(each)}`);
    }
    for (const each of document.querySelectorAll(".fv, .fv-panel, .fv-sheet, .fv-totals, .fv-header")) {
        if (each.scrollWidth > each.clientWidth + 1) faults.push(`scrolls sideways: ${each.className}`);
        each.scrollTo(0, 0);
    }
    return faults;
}"""

# WCAG 2: the ratio of relative luminances, each plus 0.05, is at least 4.5. Disabled controls are exempt.
_CONTRAST = """() => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminance = (colours) => {
        for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
        const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
        const [red, green, blue] = [...pen.getImageData(0, 0, 1, 1).data].map((value) => linear(value / 255));
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
    };
    const low = [];
    for (const each of document.querySelectorAll(".fv *:not(title, option, :disabled, :disabled *)")) {
        const hasText = [...each.childNodes].some((node) => node instanceof Text && node.data.trim());
        if (!hasText || !each.checkVisibility() || each.closest(".hoverlayer")) continue;
        const grounds = [];
        for (let node = each; node; node = node.parentElement)
            grounds.unshift(getComputedStyle(node).backgroundColor);
        const box = each.closest(".fv-op")?.querySelector(".fv-body");
        if (box && !each.matches(".fv-note")) grounds.push(getComputedStyle(box).fill);
        const style = getComputedStyle(each);
        const ink = each instanceof SVGElement ? style.fill : style.color;
        const pair = [luminance(grounds), luminance([...grounds, ink])];
        if ((Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05) < 4.5) low.push(each.textContent);
    }
    return low;
}"""


def controls_shown(page):
    return page.evaluate(_SHOWN, _CONTROLS)


def layout_faults(page):
    return page.evaluate(_FAULTS, _CONTROLS)


def low_contrast(page):
    return page.evaluate(_CONTRAST)
