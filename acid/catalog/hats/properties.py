"""The properties files of HATS tables and collections, as far as a query needs them.

The fields have the names and types that `hats` gives them. Its own classes are used only for writing, since importing
any part of it takes a second, and loads matplotlib where that is installed.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Literal, Self

import jproperties
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, model_validator

_POSITION = ("ra_column", "dec_column")
_REQUIRED = {
    "object": _POSITION,
    "source": _POSITION,
    "association": ("primary_catalog", "contains_leaf_files"),
    "index": ("primary_catalog", "indexing_column"),
    "margin": ("primary_catalog", "margin_threshold"),
}


def _list(text: str) -> list[str] | None:
    return re.findall(r"[^ ,;\n]+", text) if text else None


def _pairs(text: str) -> dict[str, str] | None:
    if len(words := _list(text) or []) % 2:
        raise ValueError("it should list pairs of a column and a path")
    return dict(zip(words[::2], words[1::2], strict=True)) or None


@lru_cache(32)
def _parsed(text: bytes) -> Mapping[str, str]:
    """jproperties takes a millisecond over a file, and a save asks about the same few many times."""
    parsed = jproperties.Properties()
    parsed.load(text, "utf-8")
    return dict(parsed.properties)


class Properties(BaseModel):
    """A key that has no field becomes an attribute too, with its text as the value."""

    model_config = ConfigDict(extra="allow", populate_by_name=True)
    _written: dict[str, str] = PrivateAttr()

    def __init__(self, /, **written: str) -> None:
        super().__init__(**written)
        self._written = written

    @classmethod
    def read(cls, text: bytes) -> Self:
        return cls(**_parsed(text))

    def as_written(self) -> dict[str, str]:
        return dict(self._written)


class TableProperties(Properties):
    catalog_name: str = Field(alias="obs_collection")
    catalog_type: Literal["object", "source", "association", "index", "margin", "map"] = Field(alias="dataproduct_type")
    total_rows: int | None = Field(None, alias="hats_nrows")
    ra_column: str | None = Field(None, alias="hats_col_ra")
    dec_column: str | None = Field(None, alias="hats_col_dec")
    default_columns: Annotated[list[str] | None, BeforeValidator(_list)] = Field(None, alias="hats_cols_default")
    healpix_column: str | None = Field(None, alias="hats_col_healpix")
    healpix_order: int | None = Field(None, alias="hats_col_healpix_order")
    primary_catalog: str | None = Field(None, alias="hats_primary_table_url")
    margin_threshold: float | None = Field(None, alias="hats_margin_threshold")
    contains_leaf_files: bool | None = Field(None, alias="hats_assn_leaf_files")
    indexing_column: str | None = Field(None, alias="hats_index_column")
    npix_suffix: str = Field(".parquet", alias="hats_npix_suffix")
    skymap_order: int | None = Field(None, alias="hats_skymap_order")
    skymap_alt_orders: Annotated[list[int] | None, BeforeValidator(_list)] = Field(None, alias="hats_skymap_alt_orders")
    hats_estsize: int | None = None

    @model_validator(mode="after")
    def _check_required(self) -> Self:
        if missing := [name for name in _REQUIRED.get(self.catalog_type, ()) if getattr(self, name) is None]:
            keys = ", ".join(str(TableProperties.model_fields[name].alias) for name in missing)
            raise ValueError(f"a table of type {self.catalog_type} needs {keys}")
        return self


class CollectionProperties(Properties):
    name: str = Field(alias="obs_collection")
    hats_primary_table_url: str
    all_margins: Annotated[list[str] | None, BeforeValidator(_list)] = None
    all_indexes: Annotated[dict[str, str] | None, BeforeValidator(_pairs)] = None
