"""Pages and figures, made from stored records alone.

To add a figure, write a function that returns a `Figure` of core/figures.py, and list it:
- for any runs, a sweep's or a comparison's, in runs/figures/;
- for a comparison alone, in compare_figures.py;
- for `scale`, in scale.py. A claim lists its panels in its own `account`.
A number of a run's record gets its column and its panel from one line in runs/measures.py.

ladder.py has the figure of the unroll length, which all three share.
render.py lays a figure out and saves it, panels.py draws its panels, and style.py has the looks.
"""
