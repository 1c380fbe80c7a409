"""`tfbptt report`: from run folders to a table over seeds, as a page, CSV, LaTeX or DataFrame."""
