"""`python -m shaderloom`."""

from .tools.cli import main

raise SystemExit(main())
