"""Tools of every kind, for the tests of the type check."""

from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal, NamedTuple, NotRequired

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, SkipValidation
from typing_extensions import TypedDict

from wasm_sandbox import Tool


class Day(TypedDict):
    high: float
    note: NotRequired[str]


class Weather(BaseModel):
    city: str
    days: list[Day]
    count: int = 1


class Order(BaseModel):
    sku: str
    quantity: int = 1


class Profile(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


class Size(Enum):
    SMALL = "small"

    @classmethod
    def _missing_(cls, value):
        return cls.SMALL


class Point(NamedTuple):
    x: int
    y: int


def get_weather(city: str, days: int = 1, unit: Literal["C", "F"] = "C") -> Weather:
    return Weather(city=city, days=[{"high": 4.0}] * days)


def list_orders() -> list[Order]:
    return [Order(sku="A1")]


def find_order(sku: str) -> Order | None:
    return Order(sku=sku)


def place(order: Order, tags: list[str] | None = None) -> str:
    return order.sku


def profile() -> Profile:
    return Profile(name="Ada", age=36)


def schedule(day: date, length: timedelta, price: Decimal, at: Point, urgent: bool = False) -> Point:
    return at


def label(text: Annotated[str, BeforeValidator(str)], size: Size = Size.SMALL) -> str:
    return text


def renamed(text: Annotated[str, Field(validation_alias=AliasChoices("text", "words"))]) -> str:
    return text


def unchecked(text: SkipValidation[str]) -> int:
    return 1


def echo(value, other=None, **more):
    return value


def keywords(**arguments):
    return {"hits": 1, "took": 2}


QUERY = {"type": "object", "properties": {"q": {"type": "string"}, "from": {"type": "integer"}}, "required": ["q"]}
HITS = {"type": "object", "properties": {"hits": {"type": "integer"}}}
TOOLS = [
    *(get_weather, list_orders, find_order, place, profile, schedule, label, renamed, unchecked, echo),
    Tool(keywords, name="web-search", schema=QUERY, returns=HITS | {"additionalProperties": True}),
    Tool(lambda **_: {"hits": 1}, name="count_hits", schema=QUERY, returns=HITS),
    Tool(lambda text: text, name="format"),
    Tool(lambda: 1, name="alices_secret", user="alice"),
]
