"""Serve the review page on the loopback interface, then update the result's derived files."""

import secrets
import signal
import webbrowser
from _thread import interrupt_main
from collections.abc import Callable
from functools import cache
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread, Timer
from typing import Any

from waitress.server import create_server

from allelo.api.result import Result, open_result
from allelo.core.progress import Progress
from allelo.execution.factory import start_executor
from allelo.pipeline.outputs import refresh_outputs
from allelo.review_ui.app import LOOPBACK_HOST, create_app
from allelo.review_ui.session import ReviewSession
from allelo.store.cohort import Cohort
from allelo.store.result_directory import (
    REVIEW_LOCK,
    find_complete_result,
    has_stale_outputs,
    lock_result,
    mark_outputs_current,
)

_MAX_REQUEST_BYTES = 16 * 10**6
_SHUTDOWN_DELAY_SECONDS = 0.2  # lets the response to Finish reach the browser


def review(
    folder: str | PathLike[str],
    *,
    port: int = 0,
    browser: bool = True,
    announce: Callable[[str], object] = print,
    progress: Progress | None = None,
) -> Result:
    """Serve a result's review page until Finish or Ctrl-C, then update its derived files.

    Call it from the main thread, since the server is stopped by ``KeyboardInterrupt``.

    Parameters
    ----------
    folder
        The result directory.
    port
        The TCP port on 127.0.0.1. The default, 0, selects a free one.
    browser
        Whether to open the page in the default web browser.
    announce
        Called with the page's URL, which contains this run's secret token.
    progress
        Receives the progress of rewriting the tables, exports and report.

    Returns
    -------
    Result
        The result, with every review decision applied.
    """
    directory = find_complete_result(Path(folder))
    with lock_result(directory, REVIEW_LOCK), TemporaryDirectory(prefix="allelo-") as temporary:
        token = secrets.token_urlsafe(24)
        shutdown_timer = Timer(_SHUTDOWN_DELAY_SECONDS, interrupt_main)
        on_finish = cache(shutdown_timer.start)  # two tabs may finish, but a timer starts once
        app = create_app(ReviewSession(directory, Cohort.from_result(directory)), token, on_finish)
        server: Any = create_server(
            app, host=LOOPBACK_HOST, port=port, threads=8, max_request_body_size=_MAX_REQUEST_BYTES
        )
        url = f"http://{LOOPBACK_HOST}:{server.effective_port}/{token}/"
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs inherit SIG_IGN
        announce(url)
        if browser:
            _open_browser(url, Path(temporary, "review.html"))
        server.run()
        server.close()
        result = open_result(directory)
        if has_stale_outputs(directory):
            with lock_result(directory, wait=True), start_executor(progress=progress) as executor:
                refresh_outputs(result.store, result.folder, executor)
                mark_outputs_current(directory)
    return result


def _open_browser(url: str, redirect_file: Path) -> None:
    """Open ``url`` through a private redirect file, since other users can read command lines.

    It is opened in a thread, because ``webbrowser`` waits for a terminal browser to exit.
    """
    redirect_file.write_text(f'<meta http-equiv="refresh" content="0; url={url}">')
    Thread(target=webbrowser.open, args=[redirect_file.as_uri()], daemon=True).start()
