"""The minimum number of step units whose weighted sum fits some targets within a tolerance.

A code is the 0/1 output of every unit for one target. The terms are the constant and the weights. A witness (terms,
and a code for each target) proves an upper bound; `bounds` and `beam` find them. Counting (`bounds`) and exhaustive
search (`refutation`) prove lower bounds. Floating point only proposes and prunes: `exact` and `witness` verify in
integers. `search` bisects between the bounds, and `driver` enforces the time limit.
"""
