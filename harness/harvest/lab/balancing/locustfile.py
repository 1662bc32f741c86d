"""The locustfile for HTTP load: each request goes at its time, however many are unanswered."""

from functools import partial

from gevent.pool import Group
from locust import FastHttpUser, task

from harvest.lab.runtime.generator.pacing import Pacer
from harvest.lab.runtime.generator.plans import Counts, Plan, Send, follow_plan


class Clients(FastHttpUser):
    """One Locust user that stands for all of a site's clients."""

    host = "http://127.0.0.1"
    concurrency = 8000
    # Longer than Nginx's own time-outs, so that its log has the last word.
    network_timeout = 200
    unanswered = 0

    @task
    def run_once(self) -> None:
        """Send the plan's requests."""
        follow_plan(self, self._prepare)

    def _prepare(self, plan: Plan) -> Send:
        methods = plan["methods"].astype(str).tolist()
        urls = plan["urls"].astype(str).tolist()
        return partial(self._send, methods, urls)

    def _send(self, methods: list[str], urls: list[str], pacer: Pacer) -> Counts:
        in_flight = Group()
        for step in pacer:
            in_flight.spawn(self._request, methods[step], urls[step])
        in_flight.join()
        return {"sent": len(pacer.steps), "unanswered": self.unanswered}

    def _request(self, method: str, url: str) -> None:
        response = self.client.request(method, url, name="request")
        if not response.status_code:
            self.unanswered += 1
