"""Reads tables as people save them, in four stages.

1. files.py or typed.py opens a source. sniffing.py and layout.py find its `Cells` (grid.py).
2. columns.py reads cells as numbers or labels, by the rules of spellings.py.
3. times.py reads each row's time, by the grammar of dates.py, and timeline.py orders the rows.
4. features.py turns the chosen columns into a model's inputs and targets.
"""
