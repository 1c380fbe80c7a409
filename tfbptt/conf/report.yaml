defaults:
  - _quiet
  - _self_

name: null  # stands in the LaTeX labels; null names the report after its folders

hydra:
  help:
    template: |
      usage: tfbptt report DIR... [name=NAME] [hydra.run.dir=OUT]

      Groups the runs under the folders by what differs between them, with intervals over seeds.
      Writes report.html, report.csv, report.tex and figures/ to OUT, or under runs/report/.
      The LaTeX labels are tab:NAME:DATA:scores and :costs, where NAME is by default that of DIR.
