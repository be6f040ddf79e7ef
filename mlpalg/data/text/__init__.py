"""Delimited text. `chunks` splits the bytes at row boundaries, `dialect` and `header` detect the layout, and `reader`
passes the chunks to pyarrow.
"""
