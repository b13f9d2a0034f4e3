"""The file behind `--config`. Offline commands read it too, so it imports nothing heavy."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic_core import PydanticCustomError

from grove_backends.api.base import INT32_MAX, Model, dump_changed
from grove_backends.api.documents import Document, DocumentError, read_documents
from grove_backends.api.parsing import parse
from grove_backends.api.quantity import parse_quantity
from grove_backends.backends.core.registry import Registry, load_registry
from grove_backends.backends.core.settings import BackendSettings, SettingError
from grove_backends.plan.settings import Settings

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
NAMESPACE_PATTERN = rf"^{_LABEL}$"

_Namespace = Annotated[str, Field(pattern=NAMESPACE_PATTERN)]
_Seconds = Annotated[float, Field(ge=0, le=86_400)]
_Concurrency = Annotated[int, Field(ge=1, le=1024)]
_File = Annotated[Path, Field(strict=False)]
_DEFAULTS = Settings()


class ConfigError(ValueError):
    """The file cannot be used. The message lists every fault in it."""


class Webhook(Model):
    cert_file: _File
    key_file: _File
    port: int = Field(9443, ge=1, le=65_535)
    drain_seconds: _Seconds = 5.0


def _quantity(value: object) -> str:
    with suppress(ValueError):
        if parse_quantity(value) >= 0:
            return str(value).strip()
    raise PydanticCustomError("quantity", "expected a quantity such as 2, 500m or 4Gi")


_Quantity = Annotated[Any, AfterValidator(_quantity)]


class Amounts(Model):
    cpu: _Quantity = None
    memory: _Quantity = None
    ephemeral_storage: _Quantity = Field(None, alias="ephemeral-storage")


class Resources(Model):
    requests: Amounts = Field(default_factory=Amounts)
    limits: Amounts = Field(default_factory=Amounts)

    @model_validator(mode="after")
    def _requests_are_within_limits(self) -> Self:
        limits = dump_changed(self.limits)
        for name, request in dump_changed(self.requests).items():
            if parse_quantity(request) > parse_quantity(limits.get(name, request)):
                cause = "the request for {name} is above its limit"
                raise PydanticCustomError("request_above_limit", cause, {"name": name})
        return self


class Config(Model):
    backends: BackendSettings = Field(default_factory=BackendSettings)
    cluster_domain: str = Field(_DEFAULTS.cluster_domain, pattern=rf"^{_LABEL}(\.{_LABEL})*$")
    waiter_image: str = Field(_DEFAULTS.waiter_image, pattern=r"^\S+$")
    waiter_image_is_non_root: bool = _DEFAULTS.waiter_image_is_non_root
    waiter_run_as_user: int | None = Field(None, ge=1, le=INT32_MAX)
    waiter_resources: Resources | None = None
    claim_template_namespaces: list[_Namespace] = Field(default_factory=list)
    failed_pod_seconds: _Seconds = _DEFAULTS.failed_pod_seconds
    stuck_pod_seconds: _Seconds = _DEFAULTS.stuck_pod_seconds
    audit_grace_seconds: _Seconds = _DEFAULTS.audit_grace_seconds
    workers: _Concurrency = 16
    max_in_flight: _Concurrency = 32
    lease_namespace: _Namespace | None = None
    listen_address: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    webhook: Webhook | None = None

    @property
    def settings(self) -> Settings:
        return Settings(
            cluster_domain=self.cluster_domain,
            waiter_image=self.waiter_image,
            waiter_image_is_non_root=self.waiter_image_is_non_root,
            waiter_run_as_user=self.waiter_run_as_user,
            waiter_resources=dump_changed(self.waiter_resources) if self.waiter_resources else None,
            claim_template_namespaces=tuple(self.claim_template_namespaces),
            failed_pod_seconds=self.failed_pod_seconds,
            stuck_pod_seconds=self.stuck_pod_seconds,
            audit_grace_seconds=self.audit_grace_seconds,
        )


def load_config(path: Path | str | None) -> Config:
    """The defaults for no path. Relative paths in the file start at its own folder."""
    return _read(path)[0]


def load_with_backends(path: Path | str | None) -> tuple[Config, Registry]:
    """Some faults show only once the backends are loaded. They too get their line."""
    config, document = _read(path)
    try:
        return config, load_registry(config.backends)
    except SettingError as error:
        where = f"{path}:{document.line_of(error.field)}: " if document else ""
        raise ConfigError(f"{where}{error}") from error


def _read(path: Path | str | None) -> tuple[Config, Document | None]:
    if path is None:
        return Config(), None
    try:
        documents = read_documents(Path(path).read_bytes())
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}; check --config") from None
    except DocumentError as error:
        raise ConfigError(f"{path}:{error.line}: {error.cause}; {error.remedy}") from None
    if not documents:
        return Config(), None
    document, *extra = documents
    if extra:
        raise ConfigError(f"{path}:{extra[0].line}: a second document; merge it into the first")
    config, problems = parse(Config, document.value)
    if config is None:
        raise ConfigError("\n".join(f"{path}:{document.line_of(p.field)}: {p}" for p in problems))
    return _anchored(config, Path(path).parent), document


def _anchored(config: Config, folder: Path) -> Config:
    templates = [str(folder / template) for template in config.backends.templates]
    changes: dict[str, Any] = {
        "backends": config.backends.model_copy(update={"templates": templates})
    }
    if hook := config.webhook:
        changes["webhook"] = hook.model_copy(
            update={"cert_file": folder / hook.cert_file, "key_file": folder / hook.key_file}
        )
    return config.model_copy(update=changes)
