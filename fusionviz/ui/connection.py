"""One tab's socket: numbered messages come in, and whatever has changed on the page goes out."""

import asyncio
import json
import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypeVar

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from fusionviz.ui.frame import is_working, late_parts, page_parts
from fusionviz.workspace import turns
from fusionviz.workspace.arrival import Reception
from fusionviz.workspace.background import follow_state
from fusionviz.workspace.commands import run_message
from fusionviz.workspace.tab import Tab

T = TypeVar("T")

_PROGRESS_SECONDS = 0.4


class Connection:
    tab: Tab

    def __init__(self, socket: WebSocket, reception: Reception, owner: str) -> None:
        self.secret = secrets.token_hex(16)
        self._socket, self._reception, self._owner = socket, reception, owner
        self._thread = ThreadPoolExecutor(1, "tab")
        self._inbox: list[Mapping[str, Any]] = []
        self._woken = asyncio.Event()
        self._acknowledged = 0
        self._sent: dict[str, Any] = {}

    async def serve(self) -> None:
        """Returns when the tab has gone."""
        loop = asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # The server is shutting down.
                loop.call_soon_threadsafe(self._woken.set)

        query = dict(self._socket.query_params)
        self.tab = await self._in_thread(lambda: self._reception.open_tab(self._owner, query, wake))
        listening = asyncio.create_task(self._listen())
        try:
            while not listening.done():
                await self._answer()
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        self._woken.wait(), _PROGRESS_SECONDS if self._sent.get("working") else None
                    )
        except WebSocketDisconnect:
            pass
        finally:
            listening.cancel()
            await self._in_thread(self._close)
            self._thread.shutdown(wait=False)

    async def run(self, message: Mapping[str, Any]) -> None:
        """Run a command that came by another route, and show its result. Returns once it is saved."""
        await self._in_thread(lambda: self._apply([message]))
        self._woken.set()
        await asyncio.to_thread(self.tab.library.save)
        self.tab.library.notify()

    async def _listen(self) -> None:
        try:
            async for message in self._socket.iter_json():
                self._inbox.append(message)
                self._woken.set()
        finally:
            self._woken.set()

    async def _answer(self) -> None:
        """The picture and the totals go first. What is slower follows, unless another message is waiting."""
        self._woken.clear()
        messages, self._inbox = self._inbox, []
        await self._send(await self._in_thread(lambda: self._first_answer(messages)))
        await self._in_thread(self.tab.library.save_soon)
        if not self._inbox:
            await self._send(await self._in_thread(self._second_answer))

    def _first_answer(self, messages: list[Mapping[str, Any]]) -> str | None:
        with self.tab.library.lock:
            self._apply(messages)
            return self._changes(page_parts(self.tab) | {"acknowledged": self._acknowledged})

    def _second_answer(self) -> str | None:
        tab, library = self.tab, self.tab.library
        with library.lock:
            if tab.opened:
                follow_state(library, tab.opened)
            status: dict[str, Any] = {"working": is_working(tab), "unsaved": bool(library.unsaved)}
            if not library.is_saving:
                status["complete"] = self._acknowledged
            if not library.unsaved:  # The tab may now forget its messages, and would resume from here.
                status["stored"] = {
                    "number": self._acknowledged,
                    "choices": asdict(tab.choices),
                    "project": tab.opened and tab.opened.row.id,  # An upload changes it without a message.
                }
            return self._changes(page_parts(tab) | late_parts(tab) | status)

    def _apply(self, messages: list[Mapping[str, Any]]) -> None:
        library = self.tab.library
        with library.lock:
            for message in messages:
                run_message(self.tab, message)
                self._acknowledged = message.get("number", self._acknowledged)
            for other in library.tabs if messages else ():
                if other is not self.tab:
                    other.wake()

    def _close(self) -> None:
        """Messages that arrived just before the tab closed are still applied and saved."""
        self._apply(self._inbox)
        self._reception.close_tab(self.tab)

    def _changes(self, parts: dict[str, Any]) -> str | None:
        """The parts that differ from those last sent, as JSON; None if there are none."""
        sent = self._sent
        changed = {
            name: part
            for name, part in parts.items()
            if name not in sent or (part is not sent[name] and part != sent[name])
        }
        sent.update(changed)
        return json.dumps(changed, separators=(",", ":")) if changed else None

    async def _send(self, text: str | None) -> None:
        if text is not None and self._socket.client_state is WebSocketState.CONNECTED:
            await self._socket.send_text(text)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        def in_foreground() -> T:
            with turns.foreground():
                return work()

        return await asyncio.get_running_loop().run_in_executor(self._thread, in_foreground)
