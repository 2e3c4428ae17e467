from . import eeg as eeg
from . import face as face
from . import recipes as recipes
from .api.bands import bands as bands
from .api.cache import cache as cache
from .api.compare import compare as compare
from .api.demo import demo as demo
from .api.devices import devices as devices
from .api.evaluate import evaluate as evaluate
from .api.experiment import experiment as experiment
from .api.experiment import plan as plan
from .api.faces import faces as faces
from .api.features import features as features
from .api.inspect import inspect as inspect
from .api.live import live as live
from .api.markers import markers as markers
from .api.predict import predict as predict
from .api.simulate import simulate as simulate
from .api.train import train as train
from .errors import DataWarning as DataWarning
from .errors import InputError as InputError
from .recipes.model import Model as Model
from .recipes.model import load_model as load_model
from .study.load import load_study as load_study
from .study.trial import Study as Study

__version__: str
