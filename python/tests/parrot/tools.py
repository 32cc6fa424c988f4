def echo(text: str) -> str:
    """Says a text back."""
    return f"echo: {text}"


def crash() -> str:
    """Has a bug."""
    return str(1 / 0)
