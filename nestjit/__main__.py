import sys

from nestjit.cli import main

sys.exit(main())
