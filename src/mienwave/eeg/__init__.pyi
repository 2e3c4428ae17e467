from mienwave.papers.aguinaga2021.ica import ElectrodeSelector as ElectrodeSelector
from mienwave.papers.aguinaga2021.ica import SourceFilter as SourceFilter
from mienwave.papers.aguinaga2021.network import SeparableNetwork as SeparableNetwork
from mienwave.papers.aguinaga2021.wavelets import Wavelets as Wavelets
from mienwave.papers.huang2017.svm import WindowSvm as WindowSvm
from mienwave.preprocessing.filters import BandPass as BandPass
from mienwave.preprocessing.filters import Rhythms as Rhythms

from .spectrum import BANDS as BANDS
from .spectrum import band_power as band_power
