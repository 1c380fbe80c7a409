"""The data sets. A `Source` describes one; `tfbptt.SequenceData` serves it in batches.

To add one, write a `Source` in tasks.py if it is generated, or in public.py if it is downloaded.
List it below, and give it its name on the command line with a file conf/data/NAME.yaml.
"""

from tfbptt.data.arrays import Arrays
from tfbptt.data.dataset import Protocol
from tfbptt.data.pianoroll import PianoRoll
from tfbptt.data.public import (
    EMPS,
    JSB,
    ETTh1,
    Shakespeare,
    Silverbox,
    Tanks,
    TourismMonthly,
    TourismQuarterly,
    WienerHammerstein,
)
from tfbptt.data.simulations import Chen, KuramotoSivashinsky
from tfbptt.data.table import Table
from tfbptt.data.tasks import Adding, Delay, Lorenz, MackeyGlass, Parity, Plant, Task
from tfbptt.data.text import Text

__all__ = [
    "EMPS",
    "JSB",
    "Adding",
    "Arrays",
    "Chen",
    "Delay",
    "ETTh1",
    "KuramotoSivashinsky",
    "Lorenz",
    "MackeyGlass",
    "Parity",
    "PianoRoll",
    "Plant",
    "Protocol",
    "Shakespeare",
    "Silverbox",
    "Table",
    "Tanks",
    "Task",
    "Text",
    "TourismMonthly",
    "TourismQuarterly",
    "WienerHammerstein",
]
