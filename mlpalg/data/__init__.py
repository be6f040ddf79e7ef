"""Table input and output. This package depends on no network class.

`opening` detects the format and returns a `source` of row blocks, from `text` or `binary`. `selection` picks the
feature and label columns. `stream` yields encoded batches, and `table` reads all rows at once.
"""
