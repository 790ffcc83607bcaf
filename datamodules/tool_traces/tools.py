"""Toy tools. Their results are made up, but follow from the arguments and cannot be guessed."""

from collections.abc import Callable
from random import Random

from tensorcode.checks import Json


def weather(city: str) -> str:
    """Get the weather in a city."""
    chance = Random(f"weather {city}")
    return f"{chance.choice(('sun', 'rain', 'snow', 'fog', 'wind'))}, {chance.randint(-9, 39)}C"


def local_time(city: str) -> str:
    """Get the time of day in a city."""
    chance = Random(f"time {city}")
    return f"{chance.randrange(24):02}:{chance.randrange(60):02}"


def distance(start: str, end: str) -> str:
    """Get the distance between two cities."""
    return f"{Random(f'{start} to {end}').randint(20, 9999)} km"


def add(a: int, b: int) -> str:
    """Add two numbers."""
    return str(a + b)


def order_status(order: str) -> str:
    """Find out where an order is."""
    return Random(order).choice(("packed", "shipped", "delayed", "delivered", "returned", "lost"))


def share_price(symbol: str) -> str:
    """Get the price of a share."""
    return f"${Random(symbol).uniform(1, 900):.2f}"


TOOLS: tuple[Callable[..., str], ...] = (
    weather,
    local_time,
    distance,
    add,
    order_status,
    share_price,
)
_ANSWERS = {
    "weather": "{city} has {result}.",
    "local_time": "It is {result} in {city}.",
    "distance": "They are {result} apart.",
    "add": "The sum is {result}.",
    "order_status": "Order {order} is {result}.",
    "share_price": "{symbol} trades at {result}.",
}


def answer(tool: str, arguments: Json, result: str) -> str:
    return _ANSWERS[tool].format(**arguments, result=result)
