"""Hugging Face's server, as far as a download asks of it. No socket is opened."""

import contextlib
import hashlib
import re

import httpx2
import huggingface_hub
import pytest
from huggingface_hub.utils import _http

COMMIT = "ab12" * 10


class Hub:
    """Serves folders by their names. It has `asked` for every request, and may be `offline`."""

    def __init__(self, models):
        self.models, self.asked, self.offline = models, [], False

    def __call__(self, request):
        self.asked.append(request.url.path)
        if self.offline:
            raise httpx2.ConnectError("No route to host", request=request)
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/(\w+)/?(.*))?"
        name, action, revision, file = re.fullmatch(pattern, request.url.path).groups()
        if name not in self.models:
            return httpx2.Response(404, headers={"X-Error-Code": "RepoNotFound"})
        if revision not in (None, "main", COMMIT):
            return httpx2.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = {path.name: path.read_bytes() for path in self.models[name].iterdir()}
        tags = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if action == "tree":
            rows = [
                {"type": "file", "path": n, "size": len(files[n]), "oid": tags[n]} for n in files
            ]
            return httpx2.Response(200, json=rows)
        if action != "resolve":
            siblings = [{"rfilename": name} for name in files]
            return httpx2.Response(200, json={"id": name, "sha": COMMIT, "siblings": siblings})
        if "gated" in name:
            return httpx2.Response(401, headers={"X-Error-Code": "GatedRepo"})
        headers = {
            "X-Repo-Commit": COMMIT,
            "ETag": tags[file],
            "Content-Length": f"{len(files[file])}",
        }
        return httpx2.Response(200, headers=headers, content=files[file])


@contextlib.contextmanager
def serving(models, cache):
    hub = Hub(models)
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=httpx2.MockTransport(hub)))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
            patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
            patch.setattr(_http.time, "sleep", lambda seconds: None)
            yield hub
    finally:
        huggingface_hub.set_client_factory(_http.default_client_factory)
