"""Names for what a rewrite adds."""


def fresh_name(wanted: str, taken: set[str]) -> str:
    """One like `wanted`, which is then taken too."""
    name, count = wanted, 1
    while name in taken:
        name, count = f"{wanted}_{count}", count + 1
    taken.add(name)
    return name
