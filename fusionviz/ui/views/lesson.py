"""The open lesson's card, at the top of the panel."""

import htpy as h

from fusionviz.analysis.lesson_prices import LessonPrices
from fusionviz.project.lesson import Lesson, Slider
from fusionviz.render.compare.ranking import latency_text
from fusionviz.render.units import time_text
from fusionviz.ui.elements import button, send, table, toggle
from fusionviz.workspace import gallery
from fusionviz.workspace.tab import Tab


def is_unsolved(tab: Tab) -> bool:
    """Whether a lesson is open whose answer must not be given away yet."""
    prices = tab.state.bench.lesson
    return prices is not None and not prices.is_met_by(tab.state.entry)


def lesson_card(tab: Tab, prices: LessonPrices) -> h.Element:
    lesson, hardware, shows_hint = prices.lesson, tab.state.project.hardware, tab.choices.shows_hint
    target, is_met = time_text(prices.target, hardware), prices.is_met_by(tab.state.entry)
    status = f"Target met: {target} or less." if is_met else f"Target: {target} or less, and it must fit."
    if prices.obstacle:
        way_back = "Move a slider" if lesson.sliders else "Undo the change of device"
        status = f"On this device {prices.obstacle}, so there is no target. {way_back} to get one."
    ways = [{"way": name, "latency": latency_text(each.cost)} for name, each in prices.solutions.items()]
    return h.section(".fv-lesson")[
        h.h2[lesson.title],
        h.p[gallery.with_figures(lesson.text, prices)],
        shows_hint and h.p(".fv-hint")[gallery.with_figures(lesson.hint, prices)],
        h.p(class_=["fv-target", {"good": is_met}], role="status")[status],
        (_slider(tab, number, slider) for number, slider in enumerate(lesson.sliders)),
        len(ways) > 1 and table(ways, list(prices.solutions).index(prices.best)),
        h.div(".fv-line")[
            lesson.hint and toggle("Hint", send("choose", shows_hint=not shows_hint), shows_hint),
            button("Solution", send("lesson-schedule", solved=True)),
            button("Reset", send("lesson-schedule", solved=False)),
            is_met and _next_lesson(lesson),
        ],
    ]


def _slider(tab: Tab, number: int, slider: Slider) -> h.Element:
    hardware = tab.state.project.hardware
    value = gallery.slider_value(slider, hardware)
    text = gallery.slider_text(slider, hardware, value)
    return h.label(".fv-slider")[
        h.span(".fv-line")[h.span(".fv-grow")[slider.label], h.strong[text]],
        h.input(
            send("lesson-slider", slider=number),
            type="range",
            min=0,
            max=len(slider.values) - 1,
            value=slider.values.index(value),
            aria_label=slider.label,
            aria_valuetext=text,
        ),
    ]


def _next_lesson(lesson: Lesson) -> h.Node:
    following = dict(zip(gallery.gallery().values(), list(gallery.gallery())[1:], strict=False))
    name = following.get(lesson.title)
    return name and button("Next lesson", send("open-lesson", name=name), "fv-primary")
