"""The page of runs, which a sweep and a comparison share: groups of seeds, tables and figures."""
