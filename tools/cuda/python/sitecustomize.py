"""Python imports this when it starts under `lanescope exec`."""

import importlib.machinery
import importlib.util
import os
import sys

import lanescope_exec

lanescope_exec.install()

# This file hides the installation's own, so that one runs now.
_others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
if (_spec := importlib.machinery.PathFinder.find_spec(__name__, _others)) and _spec.loader:
    _spec.loader.exec_module(importlib.util.module_from_spec(_spec))
