"""From a raw table, with text, dates and gaps, to numbers and level codes."""
