from .api import dry_run as dry_run
from .api import sweep as sweep
from .saved.loading import load_result as load_result
