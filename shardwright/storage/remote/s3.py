"""S3, through s3fs's client. s3fs's file methods can't ask for one ETag, and answer from a cache."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl, unquote

from shardwright import tuning
from shardwright.errors import ConfigError, Error
from shardwright.storage.remote.store import CHECK_CREDENTIALS, Info, Store, changed, connect, unreadable, unwritable
from shardwright.storage.remote.urls import redact, reveal

_MOST_PARTS = 10_000  # of one upload
_REFUSALS = {
    "NoSuchBucket": ("there is no such bucket", "Check its name, and AWS_ENDPOINT_URL if the store is not Amazon's."),
    "SignatureDoesNotMatch": ("the secret key is wrong", "Check AWS_SECRET_ACCESS_KEY, or the profile's secret."),
    "InvalidAccessKeyId": ("the store does not know the access key", "Check AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL."),
    "ExpiredToken": ("the credentials have expired", "Renew them, and run again."),
    "AccessDenied": (
        "access is denied",
        f"{CHECK_CREDENTIALS} A requester-pays bucket also needs FSSPEC_S3_REQUESTER_PAYS=true.",
    ),
    "NoCredentialsError": (
        "no credentials were found",
        "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or FSSPEC_S3_ANON=true for a public bucket.",
    ),
    "ProfileNotFound": ("there is no such profile", "Check AWS_PROFILE."),
    "ParamValidationError": ("it is not a bucket's name and a key", "Write it as s3://bucket/key."),
}


@cache  # never evicted: closing a client that a fork inherited would close the parent's connections
def _client(process: int, user: str, environment: tuple[tuple[str, str], ...]) -> Any:
    from fsspec.config import conf

    keys = dict(zip(("key", "secret"), map(unquote, user.split(":", 1)), strict=False)) if user else {}
    config = {**conf.get("s3", {}).get("config_kwargs", {}), "retries": {"total_max_attempts": 1}}
    system, _ = connect("s3://", skip_instance_cache=True, config_kwargs=config, **keys)
    system.retries = 1  # three layers of retries would multiply
    system.connect()
    system.session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_timestamp)
    return system


def _timestamp(value: Any) -> Any:
    """botocore's own parser would take most of a listing's time."""
    try:
        return datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return import_module("botocore.utils").parse_timestamp(value)


def _target(url: str) -> tuple[Any, dict[str, str]]:
    """The client, and the arguments that name the object."""
    plain, user, query = reveal(url)
    bucket, _, key = plain.partition("://")[2].partition("/")
    options = dict(parse_qsl(query))
    if options.keys() - {"versionId"}:
        raise ConfigError(f"{plain} has a query other than versionId. Give credentials as AWS_ variables or a profile.")
    environment = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    version = {"VersionId": options["versionId"]} if options else {}
    return _client(os.getpid(), user, environment), {"Bucket": bucket, "Key": key, **version}


def _answer(error: Exception) -> tuple[int, str]:
    """The HTTP status, or 0, and the error's code. The error's text is not used: it may quote the access key."""
    response = getattr(error.__cause__, "response", None) or getattr(error, "response", None)
    if not isinstance(response, dict) or "Error" not in response:
        return 0, type(error).__name__
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0), str(response["Error"].get("Code"))


def _call(url: str, method: str, arguments: dict[str, Any]) -> Any:
    """One request, with its body read."""
    from fsspec.asyn import sync

    async def drained(body: Any) -> Any:
        try:
            return await body.read()
        finally:
            body.close()

    system, _ = _target(url)
    try:
        response = system.call_s3(method, **system.req_kw, **arguments)
        if body := response.get("Body"):
            response["Body"] = sync(system.loop, drained, body)
        return response
    except OSError as error:
        status, code = _answer(error)
        if status == 412:
            raise changed(url) from None
        if code in _REFUSALS:
            failure = unreadable if method.startswith(("get", "head", "list")) else unwritable
            raise failure(url, *_REFUSALS[code]) from None
        if status == 404:
            raise FileNotFoundError(redact(url)) from None
        if method == "head_object" and status in (400, 403):  # the answer to a HEAD has no room for the reason
            _call(url, "get_object", arguments | {"Range": "bytes=0-0"})
        raise


class S3(Store):
    def stat(self, url: str) -> Info | None:
        def ask() -> Info | None:
            _, target = _target(url)
            if not target["Key"] or target["Key"].endswith("/"):
                return None
            found = _call(url, "head_object", target)
            # SeaweedFS answers for a folder too.
            folder = not found["ContentLength"] and "directory" in found.get("ContentType", "")
            return None if folder else _info(found, "ContentLength")

        try:
            return self.retried(url, ask)
        except FileNotFoundError:
            return None

    def walk(self, folder: str, stem: str) -> Iterator[tuple[str, Info]]:
        _, target = self.retried(folder, partial(_target, f"{folder}/"))
        arguments = {"Bucket": target["Bucket"], "Prefix": target["Key"] + stem}
        while True:
            try:
                page = self.retried(folder, partial(_call, folder, "list_objects_v2", arguments))
            except FileNotFoundError:
                raise unreadable(folder, *_REFUSALS["NoSuchBucket"]) from None
            for found in page.get("Contents", ()):
                if not found["Key"].endswith("/"):
                    yield found["Key"][len(target["Key"]) :], _info(found, "Size")
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def read(self, url: str, info: Info, start: int, end: int) -> bytes:
        def ask() -> bytes:
            pin = {"IfMatch": f'"{info.version}"'} if info.version else {}
            found = _call(url, "get_object", _target(url)[1] | pin | {"Range": f"bytes={start}-{end - 1}"})
            if _etag(found) != info.version or len(found["Body"]) != end - start:  # a store may ignore If-Match
                raise changed(url)
            return bytes(found["Body"])

        return self.retried(url, ask)

    def _change(self, url: str, method: str, **arguments: Any) -> Any:
        try:
            return self.retried(url, lambda: _call(url, method, _target(url)[1] | arguments), unwritable)
        except FileNotFoundError:
            raise unwritable(url, "its upload or its original is gone", "Run again.") from None

    def _in_parts(self, url: str, method: str, parts: Iterable[dict[str, Any]]) -> None:
        """The object appears only when the last request is made."""
        upload = {"UploadId": self._change(url, "create_multipart_upload")["UploadId"]}
        try:
            sent = []
            for number, part in enumerate(parts, 1):
                answer = self._change(url, method, PartNumber=number, **upload, **part)
                sent.append({"PartNumber": number, "ETag": answer.get("CopyPartResult", answer)["ETag"]})
            self._change(url, "complete_multipart_upload", MultipartUpload={"Parts": sent}, **upload)
        except BaseException:
            with suppress(Error):
                self._change(url, "abort_multipart_upload", **upload)
            raise

    def write(self, url: str, size: int, blocks: Iterable[bytes]) -> None:
        least = max(tuning.UPLOAD_PART_BYTES, -(-size // _MOST_PARTS))
        if size <= least:
            self._change(url, "put_object", Body=b"".join(blocks))
        else:
            self._in_parts(url, "upload_part", ({"Body": part} for part in _regrouped(blocks, least)))

    def duplicate(self, original: str, url: str, size: int) -> None:
        source, step = _target(original)[1], tuning.DUPLICATED_PART_BYTES
        if size <= step:
            self._change(url, "copy_object", CopySource=source)
        else:
            ranges = (f"bytes={start}-{min(start + step, size) - 1}" for start in range(0, size, step))
            self._in_parts(url, "upload_part_copy", ({"CopySource": source, "CopySourceRange": r} for r in ranges))

    def remove(self, url: str) -> None:
        self._change(url, "delete_object")

    def judge(self, url: str, error: Exception) -> tuple[str, str | None]:
        status, code = _answer(error)
        if code in _REFUSALS:
            return _REFUSALS[code]
        if not status:
            return super().judge(url, error)
        passing = status >= 500 or status in (408, 429) or code == "RequestTimeout"
        return f"HTTP status {status}, {code}", None if passing else "Check the credentials, region and endpoint."


def _regrouped(blocks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """In parts of one size, but for the last: some stores take no others."""
    held = bytearray()
    for block in blocks:
        held += block
        while len(held) >= size:
            yield bytes(held[:size])
            del held[:size]
    if held:
        yield bytes(held)


def _etag(found: dict[str, Any]) -> str:
    return str(found.get("ETag", "")).strip('"')


def _info(found: dict[str, Any], size: str) -> Info:
    return Info.of(found[size], _etag(found), found.get("LastModified"))
