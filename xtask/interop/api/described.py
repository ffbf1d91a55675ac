"""A client that knows Fila only from its OpenAPI description, and holds the server to it."""

from typing import Any
from urllib.parse import quote

import httpx
from jsonschema import Draft202012Validator


class DescribedClient:
    def __init__(self, http: httpx.Client) -> None:
        self.http = http
        self.description = http.get("/v1/openapi.json").json()
        self.operations = {
            operation["operationId"]: (method, path, operation)
            for path, item in self.description["paths"].items()
            for method, operation in item.items()
            if method != "parameters"
        }
        self.succeeded: set[str] = set()

    def call(self, operation_id: str, body: Any = None, **parameters: Any) -> Any:
        """The answer's JSON, once it and the request have been checked against their schemas."""
        method, path, operation = self.operations[operation_id]
        in_query = {parameter["name"] for parameter in operation.get("parameters", [])}
        query = {name: parameters.pop(name) for name in in_query & parameters.keys()}
        url = path.format_map({name: quote(str(v), safe="") for name, v in parameters.items()})
        if body is not None:
            self._check(body, operation["requestBody"])
        response = self.http.request(method, url, params=query, json=body)
        if response.is_success:
            self.succeeded.add(operation_id)
            described = operation["responses"][str(response.status_code)]
        else:
            described = self._strict(operation["responses"]["default"])
        if "content" not in described:
            assert not response.content
            return None
        self._check(response.json(), described)
        return response.json()

    def _check(self, value: Any, described: dict[str, Any]) -> None:
        schema = self._strict(described["content"]["application/json"]["schema"])
        Draft202012Validator(schema).validate(value)

    def _strict(self, part: Any, *, closed: bool = True) -> Any:
        """With references resolved, and fields that are not described forbidden."""
        if isinstance(part, list):
            return [self._strict(one, closed=closed) for one in part]
        if not isinstance(part, dict):
            return part
        if "$ref" in part:
            _, _, kind, name = part["$ref"].split("/")
            return self._strict(self.description["components"][kind][name], closed=closed)
        whole = {key: self._strict(value, closed=key != "allOf") for key, value in part.items()}
        if closed and ("properties" in part or "allOf" in part):
            whole["unevaluatedProperties"] = False
        return whole
