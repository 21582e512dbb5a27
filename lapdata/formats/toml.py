"""Settings, recipes and protocols: TOML checked against a schema."""

import tomllib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from lapdata.domain.errors import InputError, naming
from lapdata.domain.limits import MAX_LIST_BYTES
from lapdata.formats.text import read_text


def read_toml[Schema: BaseModel](path: Path, schema: type[Schema]) -> Schema:
    with naming(path):
        try:
            return schema.model_validate(tomllib.loads(read_text(path, limit=MAX_LIST_BYTES)))
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"is not valid TOML: {error}") from error
