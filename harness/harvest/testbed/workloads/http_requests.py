"""Sends each planned request at its time, however many are still unanswered."""

from typing import Any

from gevent.pool import Group
from locust import FastHttpUser, task

from harvest.testbed.workloads.pacing import Pacer, follow_plan


class Clients(FastHttpUser):
    host = "http://127.0.0.1"
    concurrency = 8000

    @task
    def run_once(self) -> None:
        follow_plan(self, self.send)

    def send(self, plan: dict[str, Any], pacer: Pacer) -> dict[str, Any]:
        urls, targets = plan["urls"].tolist(), plan["targets"].tolist()
        in_flight = Group()
        for step in pacer:
            in_flight.spawn(self.client.get, urls[targets[step]], name="request")
        in_flight.join()
        return {"sent": len(targets), "failed": self.environment.stats.total.num_failures}
