"""`python -m vyre_py.cli`, for a checkout that is not installed."""

import sys

from . import main

sys.exit(main())
