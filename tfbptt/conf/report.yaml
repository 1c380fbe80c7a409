defaults:
  - _quiet
  - _self_

name: null  # stands in the LaTeX labels; null names the report after its folders
labels: null  # your names for the lines, such as {always: Teacher forcing, never: BPTT}

hydra:
  help:
    template: |
      usage: tfbptt report DIR... [name=NAME] ['labels={VALUE: NAME, ...}'] [hydra.run.dir=OUT]

      Says which of the runs under the folders are the most accurate, the fastest and the most
      parallel. Runs that differ in their seed alone form one row, with intervals over the seeds.
      Writes report.html, report.csv, report.tex and figures/ to OUT, or under runs/report/.
      The LaTeX labels are tab:NAME:DATA:scores and :costs, where NAME is by default that of DIR.
      labels names the lines: 'labels={always: Teacher forcing, hybrid+never: BPTT}'.
