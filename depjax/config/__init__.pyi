from .experiment import Config as Config
from .experiment import load_config as load_config
