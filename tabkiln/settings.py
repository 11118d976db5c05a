"""Settings, read from TABKILN_* environment variables."""

from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from tabkiln.errors import ConfigurationError
from tabkiln.reading.options import ENCODINGS, Limits


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TABKILN_", env_ignore_empty=True, frozen=True)

    home: Path = Path("~/.tabkiln")
    database_url: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    store_url: str | None = None
    api_key: SecretStr | None = None
    device: Literal["auto", "cpu", "cuda"] = "cpu"
    cores: int | None = Field(None, ge=1)
    lease_seconds: float = Field(15, ge=1)
    remember_days: float = Field(30, gt=0, le=36_500)
    cache_bytes: int = Field(256 << 20, ge=1)
    encodings: str = ENCODINGS
    max_queued_jobs: int = Field(1000, ge=1)
    max_open_streams: int = Field(500, ge=1)
    max_upload_bytes: int = Field(4 << 30, ge=1)
    max_request_bytes: int = Field(128 << 20, ge=1)

    @classmethod
    def load(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            causes = (f"TABKILN_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
            raise ConfigurationError("; ".join(causes)) from None

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    @field_validator("store_url")
    @classmethod
    def _is_a_store(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith(("file:///", "/", "s3://")):
            raise ValueError("must be like file:///srv/tabkiln or s3://bucket/prefix")
        return url

    def in_home(self, name: str) -> Path:
        # Private, because it holds users' tables.
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.home / name

    def limits(self, is_upload: bool) -> Limits:
        most = self.max_upload_bytes if is_upload else self.max_request_bytes
        return Limits(
            most,
            200_000_000 if is_upload else 5_000_000,
            tuple(self.encodings.replace(" ", "").split(",")),
        )

    @property
    def bucket_url(self) -> str | None:
        return self.store_url if self.store_url and self.store_url.startswith("s3://") else None

    @property
    def store_folder(self) -> Path:
        """With a bucket, this machine's own, for copies and work in progress."""
        if self.store_url is None or self.bucket_url:
            return self.in_home("store")
        return Path(url2pathname(urlsplit(self.store_url).path))
