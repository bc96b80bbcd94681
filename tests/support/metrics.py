"""Reading metrics as Prometheus would."""

import httpx2
from prometheus_client.parser import text_string_to_metric_families


class Scraped:
    def __init__(self, text):
        self.text = text
        self.samples = [
            s for family in text_string_to_metric_families(text) for s in family.samples
        ]

    def __call__(self, name, **labels):
        """The sum of the series that match, or None if there is none."""
        named = [sample for sample in self.samples if sample.name == f"perdure_{name}"]
        values = [sample.value for sample in named if labels.items() <= sample.labels.items()]
        return sum(values) if values else None


async def fetch(url):
    async with httpx2.AsyncClient(trust_env=False, timeout=60, verify=False) as http:
        return await http.get(url)


async def scraped(url):
    return Scraped((await fetch(f"{url}/metrics")).raise_for_status().text)
