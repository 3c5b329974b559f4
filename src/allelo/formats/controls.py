"""The words by which files denote a no-template control."""

_NO_TEMPLATE = r"ntc|no[ _-]?template([ _-]?control)?"

CONTROL_NAME_PATTERN = rf"(?i)^({_NO_TEMPLATE})([ _-]?\d+)?$"
"""Matches the name of a sample. "Water" and "blank" could name real samples."""
CONTROL_LABEL_PATTERN = (
    rf"(?i)^({_NO_TEMPLATE}|nac|ntp|neg(ative)?|blank|water|h2o|empty)([\W\d_]|$)"
)
"""Matches a cell of a column that gives each well's or sample's role.

RDML's NAC is a control without amplification, and its NTP one without the target.
"""
