"""What the plans for one large matrix share. They spread each step over the whole card."""

from pathlib import Path

HEADERS = Path(__file__).parent
