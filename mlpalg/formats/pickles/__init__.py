"""An inert pickle reader: no name in a file is imported or called.

Arrays and plain containers are materialized. Every other object becomes a `Record`.
"""
