"""The name index against Python's substring search."""

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from allelo.review_ui.name_index import NameIndex

ALPHABET = "aAb1é"


@given(st.lists(st.text(ALPHABET, max_size=7)), st.text(ALPHABET, min_size=1, max_size=4))
def test_match_text_equals_search_of_each_name(names, text):
    matches = NameIndex(pl.Series(names, dtype=pl.String)).match_text(text)
    assert matches.is_partial.tolist() == [text.lower() in name.lower() for name in names]
    assert matches.is_exact.tolist() == [text.lower() == name.lower() for name in names]
