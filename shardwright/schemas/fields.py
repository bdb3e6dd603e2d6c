"""The field types that steps share."""

import json
import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

_NUMBER = r"(\d[\d_]*\.?\d*|\.\d+)([eE][+-]?\d{1,2})?"
_SUFFIXES = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}


class Settings(BaseModel):
    """Frozen and strict about keys. Validators are built on first use, which keeps start-up short."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Record(Settings):
    """Something that is stored. A later release may add keys."""

    model_config = ConfigDict(extra="ignore")

    def to_bytes(self) -> bytes:
        return json.dumps(self.model_dump(mode="json"), indent=1).encode() + b"\n"


def _whole(value: Any, suffixes: bool) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a whole number, not true or false")
    if not isinstance(value, str):
        return value
    match = re.fullmatch(rf"(?P<number>-?{_NUMBER}) ?(?P<suffix>[kKMBT]?)", value.strip())
    if not match:
        raise ValueError(f"expected a whole number, such as {'1000000, 1e6 or 1M' if suffixes else '2048'}")
    if match["suffix"] and not suffixes:
        raise ValueError("a length takes no suffix, because 8k could mean 8000 or 8192; write the number out")
    number = Decimal(match["number"].replace("_", "")) * _SUFFIXES[match["suffix"]]
    if number != int(number):
        raise ValueError("expected a whole number")
    return int(number)


def _share(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a share, such as 0.01 or 1%")
    if isinstance(value, str) and re.fullmatch(rf"{_NUMBER} ?%", value.strip()):
        return float(Decimal(value.strip(" %").replace("_", "")) / 100)
    return value


def _name(value: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", value):
        raise ValueError("a name has up to 100 lower-case letters, digits, _ and -, and starts with a letter or digit")
    return value


# How each type may be spelt as text, for the JSON Schema and the step reference.
_CountText = Annotated[str, Field(title="count", pattern=rf"^ *{_NUMBER} ?[kKMBT]? *$")]
_LengthText = Annotated[str, Field(title="whole number", pattern=rf"^ *{_NUMBER} *$")]
_ShareText = Annotated[str, Field(title="share", pattern=rf"^ *\+?{_NUMBER} ?%? *$")]

_count = BeforeValidator(lambda value: _whole(value, suffixes=True), json_schema_input_type=int | _CountText)
_length = BeforeValidator(lambda value: _whole(value, suffixes=False), json_schema_input_type=int | _LengthText)
_percent = BeforeValidator(_share, json_schema_input_type=float | _ShareText)

Name = Annotated[str, AfterValidator(_name)]
Count = Annotated[int, Field(ge=0, lt=2**63), _count]
PositiveCount = Annotated[int, Field(ge=1, lt=2**63), _count]
Length = Annotated[int, Field(ge=0, lt=2**31), _length]
PositiveLength = Annotated[int, Field(ge=1, lt=2**31), _length]
Seed = Annotated[int, Field(ge=0, lt=2**63), _length]
Share = Annotated[float, Field(gt=0, le=1), _percent]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False), _percent]
