"""Serve a result's review page in this process, with a delay that can be added to API requests."""

import time
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Thread

from werkzeug.serving import WSGIRequestHandler, make_server

from allelo.review_ui.app import LOOPBACK_HOST, create_app
from allelo.review_ui.session import ReviewSession
from allelo.store.cohort import Cohort


class QuietRequestHandler(WSGIRequestHandler):
    def log_request(self, *arguments):
        pass


@dataclass
class ReviewServer:
    """The page's address, and the delay of each API request from now on."""

    url: str = ""
    delay_seconds: float = 0


@contextmanager
def serve_review(directory):
    """Yield a ``ReviewServer``."""
    review = ReviewServer()
    session = ReviewSession(directory, Cohort.from_result(directory))
    app = create_app(session, "token", on_finish=lambda: None)

    def delay_request(environ, start_response):
        if "/static/" not in environ["PATH_INFO"] and environ["PATH_INFO"] != "/token/":
            time.sleep(review.delay_seconds)
        return app(environ, start_response)

    server = make_server(
        LOOPBACK_HOST, 0, delay_request, threaded=True, request_handler=QuietRequestHandler
    )
    Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
    review.url = f"http://{LOOPBACK_HOST}:{server.port}/token/"
    try:
        yield review
    finally:
        server.shutdown()
        server.server_close()
