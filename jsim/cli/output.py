"""Standard output."""


def print_json(value: object) -> None:
    from jsim.results.files import to_json

    print(to_json(value))


def print_view(renderable: object) -> None:
    from rich.console import Console

    Console(highlight=False).print(renderable)
