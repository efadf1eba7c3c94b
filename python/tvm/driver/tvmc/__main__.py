"""`python -m tvm.driver.tvmc`."""

import sys

from tvm.driver.tvmc.main import main

sys.exit(main())
