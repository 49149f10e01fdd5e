from .api import search as search
