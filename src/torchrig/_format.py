"""Numbers and lists in words, as every report writes them."""

from __future__ import annotations

from collections.abc import Sequence


def us(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"


def ms(value: float) -> str:
    """Return milliseconds to three digits or more, without the unit: `0.0412`, `4.10`, `1,250`."""
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if abs(value) >= 0.01 else f"{value:.4f}"


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.0%}"


def plural(count: int, noun: str) -> str:
    """Return the count with its noun, which must form its plural with an s: `1 kernel`, `2 more shapes`."""
    return f"{count} {noun}" if count == 1 else f"{count:,} {noun}s"


def first_and_more(names: Sequence[str]) -> str:
    return f"{names[0]} and {len(names) - 1} more" if names[1:] else names[0]


def size_text(n_bytes: float | None, decimals: int = 1) -> str:
    """Return a number of bytes in decimal units: `512 bytes`, `1.5 MB`."""
    from rich.filesize import decimal  # Commands that print no size do not pay for importing rich.

    return "-" if n_bytes is None else decimal(round(n_bytes), precision=decimals)
