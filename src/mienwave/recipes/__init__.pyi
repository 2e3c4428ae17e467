from mienwave.models.default import Default as Default
from mienwave.models.on_windows import OnWindows as OnWindows
from mienwave.models.recipe import Recipe as Recipe
from mienwave.papers.aguinaga2021.marker_recipes import Markers as Markers
from mienwave.papers.aguinaga2021.recipe import Aguinaga2021 as Aguinaga2021
from mienwave.papers.huang2017.recipe import Huang2017 as Huang2017
